"""A diagram in the languages of programs that lay it out themselves: DOT and Mermaid."""

import re

from .diagram import FAMILIES, Diagram


def as_dot(diagram: Diagram, sideways: bool = False) -> str:
    lines = [
        "digraph net {",
        f"  graph [rankdir={'LR' if sideways else 'TB'}, ranksep=0.3, labelloc=t, "
        f'fontname=Helvetica, label="{_for_dot(diagram.name)}"]',
        '  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11]',
    ]
    for number, box in enumerate(diagram.boxes):
        label = r"\n".join(_for_dot(text) for _, text in box.lines())
        _, fill, stroke = FAMILIES[box.family]
        look = f'fillcolor="{fill}"' if box.layers else "fillcolor=white, shape=ellipse"
        lines.append(f'  n{number} [label="{label}", color="{stroke}", {look}]')
    lines += [f"  n{source} -> n{target}" for source, target in diagram.edges]
    return "\n".join([*lines, "}", ""])


def _for_dot(text: str) -> str:
    """Graphviz expands both backslashes and HTML's entities in a label."""
    return text.replace("\\", r"\\").replace('"', r"\"").replace("&", "&amp;")


def as_mermaid(diagram: Diagram, sideways: bool = False) -> str:
    lines = [f"flowchart {'LR' if sideways else 'TB'}"]
    for number, box in enumerate(diagram.boxes):
        label = "<br>".join(_for_mermaid(text) for _, text in box.lines()) or " "
        node = f'("{label}")' if box.layers else f'(["{label}"])'
        lines.append(f"  n{number}{node}:::{box.family}")
    lines += [f"  n{source} --> n{target}" for source, target in diagram.edges]
    for family in dict.fromkeys(box.family for box in diagram.boxes):
        _, fill, stroke = FAMILIES[family]
        lines.append(f"  classDef {family} fill:{fill},stroke:{stroke},color:#1f2328")
    return "\n".join([*lines, ""])


def _for_mermaid(text: str) -> str:
    """A label is read as Markdown and HTML, so punctuation goes by its number.

    That which means nothing within a word, as in conv1_1/3x3, stays as it is.
    """
    # It looks for $$maths$$, fa:icons and \n even after decoding, so an unseen joiner parts them.
    text = re.sub(r"[$:\\]", "\\g<0>\N{WORD JOINER}", text)
    risky = r"[!-+:-@[-^`{-~\N{WORD JOINER}]|(?<![^\W_])[-_.]|[-_.](?![^\W_])|(?<=direction) "
    return re.sub(risky, lambda match: f"#{ord(match[0])};", text)
