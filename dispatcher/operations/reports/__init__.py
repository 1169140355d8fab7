"""Operations that only read, to count, find and explain."""
