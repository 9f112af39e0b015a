"""The configuration of Caddy as the private server's HTTPS proxy."""

from urllib.parse import urlsplit

from hjd_al.backends.label_studio.server_app.wsgi_middleware import MAX_BODY_BYTES

CADDYFILE = "Caddyfile"
_TEMPLATE = """\
# Written by `hjd-al studio` at each start. To change it, work on a copy.
{{
	# An error's log entry would have the URL and the headers, with link keys and participants' ids.
	log {{
		format filter {{
			request delete
		}}
	}}
	servers {{
		timeouts {{
			read_header 30s
			read_body 60s
		}}
	}}
}}

https://{public_address} {{
	encode zstd gzip
	request_body {{
		max_size {max_body_bytes}
	}}
	{handler} {{
		reverse_proxy {server_address} {{
			# With these buffers, a slow connection does not occupy one of the server's threads.
			request_buffers {request_buffer_bytes}
			response_buffers 1MB
			transport http {{
				keepalive 20s
			}}
		}}
	}}
}}
"""


def render_caddyfile(public_url: str, server_url: str) -> str:
    """Return a Caddyfile that forwards `public_url`, without its path prefix, to `server_url`."""
    parts = urlsplit(public_url)
    return _TEMPLATE.format(
        public_address=parts.netloc,
        handler=f"handle_path {parts.path}/*" if parts.path else "handle",
        server_address=urlsplit(server_url).netloc,
        max_body_bytes=MAX_BODY_BYTES,
        request_buffer_bytes=MAX_BODY_BYTES + 1,
    )
