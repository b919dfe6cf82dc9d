"""Maven. Gradle's mavenCentral() is the same place as Maven's default."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sandboxer.messages import Refusal
from sandboxer.registries.survey import Login, Survey, read_text

_BUILT_IN_PROJECT = re.compile(r"org/apache/maven/model/pom-4\.\d\.\d\.xml")
_SOURCES = ("mirror", "repository", "pluginRepository")
_SAFE_IN_PROFILE = ("id", "activation", "repositories", "pluginRepositories")


def survey(found: Survey) -> None:
    named = re.search(r"Maven home: (.+)", found.answer("mvn", "--batch-mode", "--version"))
    maven = Path(named[1] if named else "/")
    files = (Path(found.environ["HOME"], ".m2/settings.xml"), maven / "conf/settings.xml")
    given = [_parse(found, str(file), text) for file in files if (text := read_text(file))]
    logins = {
        server.findtext("id"): Login(
            server.findtext("password", ""), server.findtext("username", "")
        )
        for settings in reversed(given)
        for server in settings.findall("servers/server[password]")
    }

    # Servers, proxies and properties are left behind: that is where the secrets are.
    inside = Element("settings")
    for section in ("mirrors", "profiles", "activeProfiles", "pluginGroups"):
        entries = [entry for settings in given for entry in settings.findall(f"{section}/*")]
        ElementTree.SubElement(inside, section).extend(entries)
    for profile in inside.findall("profiles/profile"):
        profile[:] = [part for part in profile if part.tag in _SAFE_IN_PROFILE]

    sources = [source for tag in _SOURCES for source in inside.iter(tag)]
    mirrored = {n for of in inside.iter("mirrorOf") for n in re.split(r"\s*,\s*", of.text or "")}
    if "!central" in mirrored or not mirrored & {"central", "*", "external:*"}:
        sources += _parse(found, "Maven's own project", _built_in_project(maven)).iter("repository")
    for source in sources:
        if source.findtext("blocked") != "true" and (url := source.find("url")) is not None:
            url.text = found.add((url.text or "").strip(), logins.get(source.findtext("id")))
    found.files["~/.m2/settings.xml"] = ElementTree.tostring(inside, encoding="unicode")


def _parse(found: Survey, name: str, text: str) -> Element:
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise Refusal(f"{name} is not valid XML: {error}; correct it there") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if element.text:
            element.text = re.sub(
                r"\$\{env\.(\w+)\}", lambda m: found.environ.get(m[1], m[0]), element.text
            )
    return root


def _built_in_project(maven: Path) -> str:
    for jar in maven.glob("lib/maven-*.jar"):
        with zipfile.ZipFile(jar) as archive:
            for name in filter(_BUILT_IN_PROJECT.fullmatch, archive.namelist()):
                return archive.read(name).decode()
    return "<project/>"  # Maven 4 has its default in conf/settings.xml
