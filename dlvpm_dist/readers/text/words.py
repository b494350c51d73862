"""Names and categories as people type them."""

import unicodedata
from collections import Counter, defaultdict


def tidy(text: str) -> str:
    """Without padding, and with accents in one form."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return text.strip().rstrip("\0")


def one_spelling(counts: Counter[str]) -> dict[str, str]:
    """The commonest spelling of each word, so that Negative and `negative.` are one level.

    Short codes keep their case, since the genotypes AA and Aa differ.
    """
    groups: dict[str, list[str]] = defaultdict(list)
    for text in sorted(counts):
        word = unicodedata.normalize("NFKC", text).removesuffix(".")
        groups[word.lower() if len(word) > 2 or word.lower() == "no" else word].append(text)
    commonest = [max(group, key=counts.__getitem__) for group in groups.values()]
    pairs = zip(groups.values(), commonest, strict=True)
    return {text: spelling for group, spelling in pairs for text in group}
