"""The data that training reads: packed image arrays, their split, and a sample of the stream."""
