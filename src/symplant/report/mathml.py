"""MathML, which browsers typeset with no script and no network."""

from html import escape

from symplant.expr.latex import Notation

_ROW = "<mrow>%s</mrow>"

MATHML = Notation(
    letter=lambda letter: f"<mi>{letter}</mi>",
    word=lambda word: f"<mtext>{escape(word)}</mtext>",
    sign=lambda sign: f'<mo form="infix">{sign}</mo>',
    digits="<mn>%s</mn>",
    space='<mspace width="0.2em"></mspace>',
    subscript=f"<msub>{_ROW}{_ROW}</msub>",
    power=f"<msup>{_ROW}{_ROW}</msup>",
    fraction=f"<mfrac>{_ROW}{_ROW}</mfrac>",
    root="<msqrt>%s</msqrt>",
    bars='<mrow><mo lspace="0" rspace="0">|</mo>%s<mo lspace="0" rspace="0">|</mo></mrow>',
    brackets="<mrow><mo>(</mo>%s<mo>)</mo></mrow>",
    call="<mi>%s</mi>%s",
    index='%s<mo stretchy="false">[</mo>%s<mo stretchy="false">]</mo>',
    minus='<mo form="prefix">−</mo>%s',
)
