"""Log lines for people, or one JSON object a line for collectors."""

import json
import logging


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": self.formatTime(record), "level": record.levelname, "pid": record.process}
        trace = {"trace": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | {"logger": record.name, "message": record.getMessage()} | trace)


def start_logging(log_format: str = "text", verbose: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonLines() if log_format == "json" else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs each retry, many times a second
    logging.getLogger("churnwatch").setLevel(logging.DEBUG if verbose else logging.INFO)
