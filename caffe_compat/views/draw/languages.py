"""A diagram in the languages of programs that lay it out themselves: DOT and Mermaid."""

import re

from .diagram import FAMILIES, Diagram


def as_dot(diagram: Diagram, rankdir: str = "TB") -> str:
    lines = [
        "digraph net {",
        f"  graph [rankdir={rankdir}, ranksep=0.3, pad=0.2, labelloc=t, fontname=Helvetica, "
        f"label={_quoted(_for_dot(diagram.name))}]",
        '  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11]',
        '  edge [color="#6b7480", arrowsize=0.7]',
    ]
    for number, box in enumerate(diagram.boxes):
        label = _quoted(*map(_for_dot, box.lines()))
        # Graphviz expands the backslashes of a tooltip twice.
        tooltip = _quoted(*(_for_dot(line.replace("\\", r"\\")) for line in box.tooltip()))
        _, fill, stroke = FAMILIES[box.family]
        look = f'fillcolor="{fill}"' if box.layers else "fillcolor=white, shape=ellipse"
        lines.append(f'  n{number} [label={label}, color="{stroke}", {look}, tooltip={tooltip}]')
    lines += [f"  n{source} -> n{target}" for source, target in diagram.edges]
    return "\n".join([*lines, "}", ""])


def _for_dot(text: str) -> str:
    """Graphviz expands both backslashes and HTML's entities in a label."""
    return text.replace("\\", r"\\").replace("&", "&amp;")


def _quoted(*lines: str) -> str:
    return '"' + r"\n".join(lines).replace('"', r"\"") + '"'


def as_mermaid(diagram: Diagram, rankdir: str = "TB") -> str:
    lines = [f"flowchart {rankdir}"]
    for number, box in enumerate(diagram.boxes):
        label = "<br>".join(map(_for_mermaid, box.lines())) or " "
        node = f'("{label}")' if box.layers else f'(["{label}"])'
        lines.append(f"  n{number}{node}:::{box.family}")
    lines += [f"  n{source} --> n{target}" for source, target in diagram.edges]
    for family in dict.fromkeys(box.family for box in diagram.boxes):
        _, fill, stroke = FAMILIES[family]
        lines.append(f"  classDef {family} fill:{fill},stroke:{stroke},color:#1f2328")
    return "\n".join([*lines, ""])


def _for_mermaid(text: str) -> str:
    """Mermaid reads a label as Markdown and HTML, so punctuation is written as `#code;`.

    Marks that are harmless within a word, as in conv1_1/3x3, stay as they are.
    """
    # Mermaid finds $$maths$$, fa:icons and \n even in codes. An invisible joiner breaks them up.
    text = re.sub(r"[$:\\]", "\\g<0>\N{WORD JOINER}", text)
    risky = r"[!-+:-@[-^`{-~\N{WORD JOINER}]|(?<![^\W_])[-_.]|[-_.](?![^\W_])|(?<=direction) "
    return re.sub(risky, lambda match: f"#{ord(match[0])};", text)
