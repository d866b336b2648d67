"""One module for each protocol. Its `Decoder` is a `decoding.Protocol`."""
