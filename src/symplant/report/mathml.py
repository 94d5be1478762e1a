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
    # Without a mathematics font, browsers hardly lower a subscript, and they stretch brackets far too much.
    subscript=f'<msub>{_ROW}<mpadded voffset="-0.15em">%s</mpadded></msub>',
    power=f"<msup>{_ROW}{_ROW}</msup>",
    fraction=f"<mfrac>{_ROW}{_ROW}</mfrac>",
    root="<msqrt>%s</msqrt>",
    bars='<mrow><mo lspace="0" rspace="0">|</mo>%s<mo lspace="0" rspace="0">|</mo></mrow>',
    brackets='<mrow><mo stretchy="false">(</mo>%s<mo stretchy="false">)</mo></mrow>',
    call="<mi>%s</mi>%s",
    index='%s<mo stretchy="false">[</mo>%s<mo stretchy="false">]</mo>',
    minus='<mo form="prefix">−</mo>%s',
)
