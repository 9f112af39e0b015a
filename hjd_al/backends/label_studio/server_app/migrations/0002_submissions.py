import json
from typing import Any

from django.db import migrations, models


def _copy_completion_settings(apps: Any, _schema_editor: Any) -> None:
    """Give existing submissions their study's code and redirect, before a later study replaces those."""
    for campaign in apps.get_model("hjd_al_gate", "Campaign").objects.all():
        if study := json.loads(campaign.rules_json).get("study"):
            apps.get_model("hjd_al_gate", "Participant").objects.filter(project_id=campaign.project_id).update(
                code=study["settings"]["code"], redirect=study["settings"]["redirect"]
            )


class Migration(migrations.Migration):
    dependencies = (("hjd_al_gate", "0001_initial"),)
    operations = (
        migrations.AlterField("Participant", "user_id", models.IntegerField(db_index=True)),
        migrations.AddField("Participant", "study_id", models.TextField(default="")),
        migrations.AddField("Participant", "session_id", models.TextField(default="")),
        migrations.AddField("Participant", "previous_annotation_id", models.IntegerField(default=0)),
        migrations.AddField("Participant", "max_skips", models.IntegerField(null=True)),
        migrations.AddField("Participant", "code", models.TextField(default="")),
        migrations.AddField("Participant", "redirect", models.TextField(default="")),
        migrations.AddField("Participant", "withdrawn", models.BooleanField(default=False)),
        migrations.AddField("Participant", "displaced", models.BooleanField(default=False)),
        migrations.AddField("Participant", "preview", models.BooleanField(default=False)),
        migrations.RunPython(_copy_completion_settings),
        migrations.RenameModel("Participant", "Submission"),
    )
