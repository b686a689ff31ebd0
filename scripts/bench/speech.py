"""Times Whisper large-v3-turbo's shape in xfrun and in transformers, from samples to ids.

Each window is 30 seconds of noise, for which random weights write 100 tokens.
"""

import json
import subprocess
import sys
from pathlib import Path

from harness import ROOT, Study, integers, make_parser
from peer_whisper import TOKENS, WINDOW_SECONDS

PEER = Path(__file__).with_name("peer_whisper.py")
TINY = ["-m", ROOT / "test/fixtures/whisper", "--out-len", 8]


class Turbo:
    def __init__(self, study: Study) -> None:
        self.study, self.args = study, study.args
        self.batches = ",".join(map(str, self.args.batch))

    def xfrun(self) -> None:
        model = TINY if self.args.tiny else ["--shape", "whisper-turbo", "--out-len", TOKENS]
        words = ["--dtype", self.study.half, "--batch", self.batches, "--warmup", 2, "--repeat", 5]
        for row in self.study.bench(*model, *words)["rows"]:
            batch = row["batch"]
            self.study.keep(str(batch), row)
            note = f"encoder {row['encode_ms']:.1f} ms; a step {row['us_per_step']:.0f} us"
            goal = {"most": 30} if batch == 1 else {}
            self.study.figure(f"xfrun, batch {batch}, ms", row["ms"], note, **goal)
            goal = {"least": 3000} if batch == 64 else {}
            name = f"xfrun, batch {batch}, times real time"
            self.study.figure(name, row["times_real_time"], "", **goal)

    def transformers(self) -> None:
        """Only now, since importing PyTorch takes cores that xfrun's features need."""
        words = ["transformers", "--device", self.args.device, "--batch", self.batches]
        words += ["--tiny"] * self.args.tiny
        peer = subprocess.run([sys.executable, str(PEER), *words], capture_output=True, text=True)
        if peer.returncode:
            raise RuntimeError(peer.stderr[-500:])
        theirs, ours = json.loads(peer.stdout), self.study.parts.get("xfrun", {}).get("data", {})
        for batch, ms in theirs["ms"].items():
            note = f"{1e3 * WINDOW_SECONDS * int(batch) / ms:.0f} times real time"
            self.study.figure(f"transformers, batch {batch}, ms", ms, note)
            if batch in ours:
                name = f"speed-up over transformers, batch {batch}"
                self.study.figure(name, ms / ours[batch]["ms"], theirs["version"], least=3)


def main() -> None:
    parser = make_parser(__doc__, ["xfrun", "transformers"])
    parser.add_argument("--batch", type=integers, default=[1, 64])
    parser.add_argument("--tiny", action="store_true", help="unlike tiny models, to try the script")
    study = Study("speech", parser.parse_args())
    turbo = Turbo(study)
    study.run({"xfrun": turbo.xfrun, "transformers": turbo.transformers})
    study.finish()


if __name__ == "__main__":
    main()
