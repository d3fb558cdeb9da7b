"""JUnit XML, for CI."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from splitplan.report.terminal import printable


class Case(NamedTuple):
    """One without an `outcome` has passed."""

    name: str
    outcome: Literal["failure", "error", "skipped"] | None = None
    message: str = ""
    body: str = ""


def gated(name: str, misses: Sequence[str], figures: str) -> Case:
    if not misses:
        return Case(name, body=figures)
    return Case(name, "failure", " ".join(misses), "\n".join([*misses, figures]))


def _xml_text(text: str) -> str:
    """XML forbids two more characters than a terminal does."""
    return printable(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")


def junit_xml(command: str, cases: Iterable[Case]) -> bytes:
    suite = ElementTree.Element("testsuite", name=f"splitplan {command}")
    for name, outcome, message, body in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=command, name=_xml_text(name))
        if outcome:
            # Some viewers show the attribute, and others, such as GitLab, only the body.
            element = ElementTree.SubElement(case, outcome, message=_xml_text(message))
            element.text = _xml_text(body or message)
        elif body:
            ElementTree.SubElement(case, "system-out").text = _xml_text(body)
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("tests", str(len(suite)))
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))
