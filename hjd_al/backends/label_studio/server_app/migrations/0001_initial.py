from django.db import migrations, models


def _id() -> tuple[str, object]:
    return "id", models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Campaign",
            [
                ("project_id", models.IntegerField(primary_key=True, serialize=False)),
                ("rules_json", models.TextField()),
            ],
            options={"db_table": "hjd_al_gate_campaign"},
        ),
        migrations.CreateModel(
            "Place",
            [
                _id(),
                ("project_id", models.IntegerField()),
                ("task_id", models.IntegerField(db_index=True)),
                ("user_id", models.IntegerField(db_index=True)),
                ("held_until", models.DateTimeField(null=True, db_index=True)),
                ("shown", models.BooleanField(default=False)),
                ("draft", models.JSONField(null=True)),
            ],
            options={"db_table": "hjd_al_gate_place"},
        ),
        migrations.CreateModel(
            "Participant",
            [
                _id(),
                ("project_id", models.IntegerField()),
                ("user_id", models.IntegerField(unique=True)),
                ("external_id", models.TextField()),
                ("guest", models.BooleanField()),
                ("items", models.IntegerField()),
                ("about", models.JSONField()),
                ("checks_json", models.JSONField()),
                ("started_at", models.DateTimeField()),
                ("seen_at", models.DateTimeField()),
                ("finished", models.BooleanField(default=False)),
            ],
            options={"db_table": "hjd_al_gate_participant"},
        ),
    )
