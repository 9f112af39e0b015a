"""Build the URL at which annotators start labeling."""

import json
import zlib
from base64 import urlsafe_b64encode

from hjd_al.backends.label_studio.credentials import ServerConnection, build_stream_url
from hjd_al.storage.backend_bindings import BackendBinding

_MATCH_NOTHING_FILTER = {"filter": "filter:tasks:id", "operator": "less", "type": "Number", "value": 0}


def build_labeling_url(connection: ServerConnection, binding: BackendBinding) -> str | None:
    """Return the labeling stream on the private server, or else the page with the "Label All Tasks" button.

    On an external server, only that button makes the browser respect locks and ignore shared filters: a direct link to
    the stream gives every annotator the same item. The URL embeds a view with an empty table, so no votes are visible.
    """
    if connection.is_private:
        return build_stream_url(binding)
    view = json.dumps({"filters": {"conjunction": "and", "items": [_MATCH_NOTHING_FILTER]}}, separators=(",", ":"))
    # The encoding that Label Studio's frontend uses for an unsaved view in a URL.
    encoded_view = urlsafe_b64encode(zlib.compress(view.encode())).decode().rstrip("=")
    return f"{binding.url}/projects/{binding.project_id}/data?tab={encoded_view}"
