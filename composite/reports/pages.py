"""Self-contained HTML pages."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader


def render_page(template: str, **values: object) -> bytes:
    environment = Environment(loader=PackageLoader("composite", "reports"), autoescape=True)
    environment.filters["data_url"] = encode_data_url
    return environment.get_template(template).render(**values).encode(errors="backslashreplace")


def encode_data_url(image: bytes, image_format: str = "jpeg") -> str:
    return f"data:image/{image_format};base64,{b64encode(image).decode()}"
