import pytest

from hjd_al.backends.label_studio.server_app.wsgi_middleware import MAX_BODY_BYTES, limit_body_size


@pytest.mark.parametrize(
    ("content_length", "authorization", "expected_status"),
    [
        ("", "", "200"),
        (MAX_BODY_BYTES, "", "200"),
        (MAX_BODY_BYTES + 1, "", "413"),
        (MAX_BODY_BYTES + 1, "Token wröng", "413"),
        (MAX_BODY_BYTES + 1, "Token secret", "200"),
    ],
)
def test_large_body_is_rejected_unread_without_owner_token(content_length, authorization, expected_status):
    statuses = []
    application = limit_body_size(lambda _, start_response: start_response("200 OK", []), "secret")
    environ = {"CONTENT_LENGTH": str(content_length), "HTTP_AUTHORIZATION": authorization}  # no wsgi.input to read
    application(environ, lambda status, _: statuses.append(status[:3]))
    assert statuses == [expected_status]
