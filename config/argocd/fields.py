"""The fields of Argo CD's Secrets. No error from here quotes a value."""

import base64

from cede.config.files.place import Place
from cede.config.manifest import Document

TYPE_LABEL = "argocd.argoproj.io/secret-type"


def secret_fields(document: Document) -> dict[str, str]:
    """As the API server would store them: `stringData` outranks `data`."""
    root, fields = Place(document.origin), {}
    for name, value in root.at("data").text_map(document.manifest.get("data")).items():
        try:
            fields[name] = base64.b64decode("".join(value.split()), validate=True).decode()
        except ValueError:
            raise root.at("data", name).error(
                "is not text in base64", "Or put it under stringData."
            ) from None
    return fields | root.at("stringData").text_map(document.manifest.get("stringData"))


def is_true(text: str | None) -> bool:
    return (text or "").strip().lower() in ("1", "t", "true")
