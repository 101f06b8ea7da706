"""`python -m fedagg.flower APP` runs a Flower app's ClientApp as a native client."""

import argparse
import logging
import re
import sys
from pathlib import Path
from typing import Any

import fedagg
from fedagg.flower._app_client import AppClient
from fedagg.flower._toml import parse_toml

_PAIR = re.compile(r"""\s*([^\s=]+)=('[^']*'|"(?:[^"\\]|\\.)*"|\S+)\s*""")
# Each of these is a flag, and an argument of start_client.
_TEXT_OPTIONS = {
    "name": "This client's name [the name in --node-config or of its credential]",
    "ca": "Use TLS, and trust the certificate authority in this file",
    "key": "The file of the certificate's key",
    "run_id": "With a broker, the server's --run-id",
    "s3": "With a broker, the only object store that this client may use",
    "s3_ca": "The file of the certificate authority to trust for the store",
}
_SWITCHES = {
    "tls": "Use TLS, and trust the system's certificate authorities",
    "insecure": "Allow a token, a broker or a store without TLS on another machine",
    "share_errors": "Send the server an exception's text, and not only its type",
    "secure_aggregation": "Refuse to train unless the server has secure aggregation",
}


def _node_config(text: str) -> dict[str, Any]:
    """Reads the flag as flower-supernode does: KEY=VALUE pairs in TOML, or a TOML file."""
    try:
        if text.endswith(".toml") and "=" not in text:
            return parse_toml(Path(text).read_text("utf-8-sig"))
        if _PAIR.sub("", text).strip():
            raise ValueError("it is not KEY=VALUE pairs")
        return parse_toml("\n".join(f"{key} = {value}" for key, value in _PAIR.findall(text)))
    except (OSError, ValueError) as error:
        example = "'partition-id=0 site=\"north\"'"
        raise argparse.ArgumentTypeError(f"{error}; write it like {example}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m fedagg.flower",
        description="Run a Flower app's ClientApp as a client of fedagg.",
        epilog="A token is read from $FEDAGG_TOKEN, and a broker's password from "
        "$FEDAGG_MQTT_PASSWORD.",
    )
    parser.add_argument("app", metavar="APP", help="The app's folder or .fab file")
    parser.add_argument("--server", required=True, help="HOST:PORT, or mqtt://HOST:PORT")
    parser.add_argument(
        "--node-config",
        type=_node_config,
        action="append",
        default=[],
        metavar="'KEY=VALUE ...'",
        help="This site's context.node_config, as for flower-supernode",
    )
    text = "Let the app's Python files differ from the server's"
    parser.add_argument("--own-code", action="store_true", help=text)
    parser.add_argument("--cert", dest="certificate", help="The file of this client's certificate")
    for name, text in _TEXT_OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=text)
    for name, text in _SWITCHES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=text)
    text = "The same, and never help to unmask a sum of fewer clients"
    parser.add_argument("--min-cohort", type=int, metavar="N", help=text)
    for name, when in (("connect", "at the start [60]"), ("reconnect", "after a cut [3600]")):
        text = f"For how many seconds to dial {when}"
        parser.add_argument(f"--{name}-timeout", type=float, metavar="SECONDS", help=text)
    return parser


def main() -> int:
    """Returns 0 after a complete run, 1 after a failure, and 2 for a mistake in the arguments."""
    parser = _parser()
    options = {key: value for key, value in vars(parser.parse_args()).items() if value is not None}
    logging.getLogger("fedagg").addHandler(logging.StreamHandler())
    logging.getLogger("fedagg").propagate = False
    node_config = {key: value for part in options.pop("node_config") for key, value in part.items()}
    try:
        client = AppClient(options.pop("app"), node_config, own_code=options.pop("own_code"))
        fedagg.start_client(client=client, **options)
    except ValueError as error:
        parser.error(str(error))
    except ModuleNotFoundError as error:
        parser.error(f"the app needs a package that is not installed: {error}")
    except (ConnectionError, fedagg.RunFailedError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
