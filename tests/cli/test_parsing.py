import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("init p --labels a,b --question One? --question Two?", "--question takes one value"),
        ("init p --labels=a,b --question One? --labels=c,d", "--labels takes one value"),
        ("init p --task nli --set seed=1 --set seed=2", "--set seed was given twice"),
        ("init p --labels a,b --question One? --set task.question=Two?", "task.question was given twice"),
        ("-C a -C b status", "-C takes one value"),
        ("-C a status -C b", "-C takes one value"),
    ],
)
def test_cli_rejects_repeated_single_value_option(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        cli(*arguments.split())
    assert not list(tmp_path.iterdir())


def test_cli_accepts_repeatable_options_and_option_like_values(cli, tmp_path):
    cli("init", tmp_path, "--labels", "a,b", "--question", "--labels", "--set", "seed=1", "--set", "round.size=7")
    assert "size = 7" in (tmp_path / "hjd-al.toml").read_text()
