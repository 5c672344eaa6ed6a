"""Uploaded code, stored by digest. The server checks a bundle's entries and never runs it."""

from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from trainprobe_common import archive
from trainprobe_common.errors import BundleError
from trainprobe_server.errors import Invalid, NotFound
from trainprobe_server.store.models import Bundle


def put(session: Session, content: bytes, digest: str) -> Bundle:
    if existing := session.get(Bundle, digest):
        return existing
    try:
        bundle = Bundle(digest=digest, files=archive.list_files(content), content=content)
    except BundleError as error:
        raise Invalid("bundle", str(error)) from None
    try:
        with session.begin_nested():
            session.add(bundle)
    except IntegrityError:  # the same code arrived twice at once
        return get(session, digest)
    return bundle


def get(session: Session, digest: str) -> Bundle:
    if bundle := session.get(Bundle, digest):
        return bundle
    raise NotFound(f"There is no bundle {digest}. Upload it with PUT /api/v1/bundles/{digest}.")
