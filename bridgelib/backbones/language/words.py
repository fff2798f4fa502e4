"""Split a caption into words, in any script, as its scores count them."""

import unicodedata

import regex

# Scripts written without spaces are scored a character at a time, each with its marks.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--[{_UNSPACED}]]"
_WORD = regex.compile(
    rf"""
      [[{_UNSPACED}]--\p{{P}}]\p{{M}}*
    | (?:[a-z]\.){{2,}} | (?:mr|mrs|ms|dr|st|mt|jr|vs|etc)\.      # abbreviations keep their stops
    | n't\b | '(?:s|re|ve|ll|d|m)\b | can(?=not\b) | {_LETTER}+?(?=n't\b)
    | (?:[od]'(?=[a-z]{{2}}))? {_LETTER}+ (?:(?:[-/_]|\.(?=[a-z])|(?<=\d)[.,:](?=\d)) {_LETTER}+)*
    | [\p{{S}}()\[\]{{}}&%\#@*/] \p{{M}}*
    """,
    regex.VERBOSE | regex.VERSION1,
)
# Arabic's optional vowel signs and its stretching stroke, which do not change a word.
_DECORATION = regex.compile(r"[\u064b-\u0652\u0670\u0640]")


def words(text: str) -> list[str]:
    """On English, what the Penn Treebank tokenizer of COCO's scorer gives: lower case, no punctuation."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return [word for word in _WORD.findall(_DECORATION.sub("", plain)) if word != "`"]
