from hjd_al.storage import Store


def test_set_values_adds_replaces_and_removes_attributes():
    store = Store.create_temporary()
    ann = store.annotators.get_or_create_key("file", "ann")
    versions = [store.attributes.get_version()]
    for values in ({"age": "30s", "country": "NZ"}, {"age": "40s", "job": "nurse"}, {"country": ""}):
        store.attributes.set_values(ann, values)
        versions.append(store.attributes.get_version())
    assert store.attributes.get_all() == {ann: {"age": "40s", "job": "nurse"}}
    assert len(set(versions)) == 4
    store.attributes.set_values(ann, {"age": "40s"})
    assert store.attributes.get_version() == versions[-1]


def test_erasure_permanently_deletes_attributes(tmp_path):
    store = Store.open(tmp_path / "hjd-al.sqlite")
    with store.db.atomic():
        ann, bob = (store.annotators.get_or_create_key("file", name) for name in ("ann", "bob"))
    store.attributes.set_values(ann, {"faith": "a-rare-faith"})
    store.attributes.set_values(bob, {"faith": "none"})
    store.start_erasure(ann)
    store.attributes.set_values(ann, {"faith": "a-rare-faith"})
    assert store.attributes.get_all() == {bob: {"faith": "none"}}
    store.close()
    assert not any(b"a-rare-faith" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
