"""Values to JSON trees and back, with their types. `register` adds a type, and `Secret` marks a secret."""

from rewound.effects.codec.trees import (
    Secret,
    Tree,
    UnencodableError,
    canonical,
    decode,
    encodable,
    encode,
    identity,
    register,
)

__all__ = [
    "Secret",
    "Tree",
    "UnencodableError",
    "canonical",
    "decode",
    "encodable",
    "encode",
    "identity",
    "register",
]
