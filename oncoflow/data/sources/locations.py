"""Encrypts the paths and addresses of private data, so that settings can be logged, shown and recorded."""

import base64

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms
from oncoflow.study.schema import Study

_SCHEME = "private://"


def encrypt_address(address: str, store: Store) -> str:
    """Encrypt an address with this store's key. The encryption is deterministic, so that cache keys are stable."""
    if not address or address.startswith(_SCHEME):
        return address
    encrypted = store_cipher(store, "addresses").encrypt(address.encode(), None)
    return _SCHEME + base64.b32encode(encrypted).decode().lower().rstrip("=")


def decrypt_address(address: str, store: Store) -> str:
    """Decrypt an address from `encrypt_address`. Any other address is returned unchanged."""
    if not address.startswith(_SCHEME):
        return address
    text = address.removeprefix(_SCHEME).upper()
    try:
        return store_cipher(store, "addresses").decrypt(base64.b32decode(text + "=" * (-len(text) % 8)), None).decode()
    except (InvalidTag, ValueError):
        raise OncoflowError("The data's address was encrypted for another store. Give it again with --data.") from None


def with_encrypted_locations(study: Study, store: Store) -> Study:
    """A study with the locations of its sources encrypted, except those that it declares public."""
    return study.with_locations(lambda address: encrypt_address(address, store), private_only=True)


def with_decrypted_locations(study: Study, store: Store) -> Study:
    """A study with the locations of its data decrypted."""
    return study.with_locations(lambda address: decrypt_address(address, store))


def store_cipher(store: Store, purpose: str) -> AESSIV:
    """A deterministic cipher under a key that is derived from the store's, for one purpose."""
    return AESSIV(Pseudonyms(store, "location").derived_key(purpose))
