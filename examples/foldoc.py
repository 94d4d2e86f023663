"""Turn FOLDOC's dictd file into JSON lines with `title`, `subject`, `date` and `text`.

The Free On-line Dictionary of Computing (foldoc.org, editor Denis Howe) is under the GNU Free
Documentation License. Debian and Ubuntu ship it as dict-foldoc. A date is an entry's last change.

Usage: python examples/foldoc.py /usr/share/dictd/foldoc.dict.dz > foldoc.jsonl
"""

import gzip
import json
import re
import sys

ENTRY = re.compile(r"^(\S.*)\n(?:\S.*\n)*\n((?:(?: .*)?\n)+)", re.M)
BODY = re.compile(r"(?:1\. )?<([a-z ,]+)> (.{100,}) \((\d{4}-\d\d-\d\d)\)")

if __name__ == "__main__":
    with gzip.open(sys.argv[1], "rt", encoding="utf-8") as file:
        for title, body in ENTRY.findall(file.read()):
            if found := BODY.fullmatch(" ".join(re.sub("[{}]", "", body).split())):
                subject, text = found[1].split(",")[0], f"{title}: {found[2]}"
                row = {"title": title, "subject": subject, "date": found[3], "text": text}
                print(json.dumps(row))
