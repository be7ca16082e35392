"""The version of this source. An editable install's metadata can lag behind it."""

VERSION = "0.5.0"
