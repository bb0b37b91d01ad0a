"""Operations on one image: decoding, footer removal, framing, digests and measurements."""
