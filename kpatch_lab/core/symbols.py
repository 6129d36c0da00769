"""The names in a kernel's symbol table."""


def source_name(symbol: str) -> str:
    """Without what the compiler appends to a clone or a part, as in pond_read.isra.0."""
    return symbol.partition(".")[0]
