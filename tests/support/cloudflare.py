"""A stand-in for the parts of Cloudflare's API that `wrangler d1 execute` and `wrangler secret list` call."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import apsw

TOKEN, ACCOUNT = "a-token", "an-account"


class Cloudflare(ThreadingHTTPServer):
    """`databases` maps names to ids. `faults` are pairs of a mode and a text, each for the next query with that text.

    "lose" runs the query and drops the connection. "timeout" and "gateway" answer with an error, and "hang" not at all.
    """

    def __init__(self, databases, secrets):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.ids, self.secrets, self.faults, self.closing = databases, secrets, [], threading.Event()
        self.databases = {each: apsw.Connection(":memory:") for each in databases.values()}
        self.variables = {
            "CLOUDFLARE_API_BASE_URL": f"http://127.0.0.1:{self.server_port}/client/v4",
            "CLOUDFLARE_API_TOKEN": TOKEN,
            "CLOUDFLARE_ACCOUNT_ID": ACCOUNT,
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=self.serve_forever).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def query(self, database, sql):
        """One transaction, with a result for each statement."""
        connection, results = self.databases[database], []
        cursor = connection.cursor()
        cursor.exec_trace = lambda *_: results.append({"success": True, "results": [], "meta": {"duration": 1}}) or True
        with connection:
            for row in cursor.execute(sql):
                results[-1]["results"].append(
                    {c[0]: each for c, each in zip(cursor.get_description(), row, strict=True)}
                )
        return results


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, result=None, code=None, message=None):
        errors = [{"code": code, "message": message}] if code else []
        self.send_response(status)
        self.end_headers()
        self.wfile.write(
            json.dumps({"success": not errors, "errors": errors, "messages": [], "result": result}).encode()
        )

    def route(self, pattern):
        found = re.fullmatch(f"/client/v4/accounts/{ACCOUNT}/{pattern}", urlsplit(self.path).path)
        return found and found[1]

    def do_GET(self):
        api = self.server
        if (name := self.route("d1/database/([^/]+)")) in api.ids:
            return self.answer(200, {"uuid": api.ids[name], "name": name})
        if (name := self.route("workers/scripts/([^/]+)/secrets")) in api.secrets:
            return self.answer(200, [{"name": each, "type": "secret_text"} for each in api.secrets[name]])
        return self.answer(404, code=7404, message="not found")

    def do_POST(self):
        api, sql = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))["sql"]
        if self.headers["authorization"] != f"Bearer {TOKEN}":
            return self.answer(403, code=7403, message="The account is not authorized to access this service")
        mode = api.faults.pop(0)[0] if api.faults and api.faults[0][1] in sql else None
        if mode == "hang":
            return api.closing.wait()
        if mode == "timeout":
            return self.answer(429, code=7429, message="D1 DB storage operation exceeded timeout")
        if mode == "gateway":
            return self.send_error(504)
        try:
            results = api.query(self.route("d1/database/([^/]+)/query"), sql)
        except apsw.Error as error:
            return self.answer(400, code=7500, message=f"{error}: SQLITE_ERROR")
        return None if mode == "lose" else self.answer(200, results)
