"""Who may use the server."""

import json
from pathlib import Path

from server_case import COMPLETIONS, FIXTURE, JSON, ServerCase, serving

from command import INFER

KEY = "a-key-for-this-test"
BODY = json.dumps({"prompt": "a private prompt", "max_tokens": 1})
PAGE = "http://app.example"


def post(server, **headers):
    return server.send("POST", COMPLETIONS, BODY, {**JSON, **headers})


class Guards(ServerCase):
    def test_a_key(self):
        with serving(FIXTURE.folder, "--verbose", environment={"INFER_API_KEY": KEY}) as server:
            for wrong in "", "Bearer", KEY, f"Bearer {KEY[:-1]}", f"Bearer {KEY}x", f"Basic {KEY}":
                self.assert_refused(post(server, Authorization=wrong), 401)
            for path in "/v1/models", "/metrics", f"/v1/models/{KEY}":
                self.assert_refused(server.send("GET", path), 401)
            self.assertEqual(server.send("GET", "/health").status, 200)
            self.assertEqual(post(server, Authorization=f"bearer  {KEY}").status, 200)
            signed = {"Authorization": f"Bearer {KEY}"}
            self.assertEqual(post(server, Host="proxy.example", **signed).status, 200)
            self.assert_refused(post(server, Origin=PAGE, **signed), 403)
            log = server.log()
        self.assertIn(f"401 {COMPLETIONS}", log)
        self.assertNotIn(KEY[:-1], log)
        self.assertNotIn("private", log)

    def test_keys_share_no_cache_and_leave_the_list_of_processes(self):
        keys = (KEY, "second-secret")
        with serving(FIXTURE.folder, "--api-key=old-secret", "--api-key", *keys) as server:

            def cached(key, **fields):
                body = json.dumps({"prompt": list(range(3, 43)), "max_tokens": 1, **fields})
                reply = server.send("POST", COMPLETIONS, body, {**JSON, "x-api-key": key})
                return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

            for fields in {}, {"cache_salt": "shared"}:
                self.assertEqual([cached(key, **fields) for key in keys * 2], [0, 0, 32, 32])
            listed = Path(f"/proc/{server.process.pid}/cmdline").read_text()
        self.assertIn("--api-key", listed)
        self.assertNotRegex(listed, f"{KEY}|secret")

    def test_a_page_cannot_drive_it(self):
        with serving(FIXTURE.folder) as server:
            for origin in PAGE, "null", "http://localhost:3000":
                for reply in (
                    post(server, Origin=origin),
                    server.send("OPTIONS", COMPLETIONS, headers={"Origin": origin}),
                ):
                    self.assert_refused(reply, 403, "--allow-origin")
                    self.assertNotIn("Access-Control-Allow-Origin", reply.headers)
            for kind in "text/plain", "text/plain; application/json", "multipart/form-data":
                self.assert_refused(post(server, **{"Content-Type": kind}), 415)
            self.assert_refused(server.send("POST", COMPLETIONS, BODY, {}), 415)
            for host in "app.example", "localhost.example:80", "127.0.0.1.example":
                self.assert_refused(post(server, Host=host), 403, "--allow-host")
            self.assertEqual(server.metrics()["infer_prompt_tokens_total"], 0)
            for host in "LocalHost:8000", "[::1]:8000", "127.0.0.1":
                self.assertEqual(post(server, Host=host).status, 200)
            typed = {"Content-Type": "Application/JSON; charset=utf-8"}
            self.assertEqual(post(server, **typed).status, 200)

    def test_pages_and_names_can_be_allowed(self):
        flags = ("--allow-origin", PAGE, "--allow-host", "box.example")
        with serving(FIXTURE.folder, *flags) as server:
            asking = {"Origin": PAGE, "Access-Control-Request-Headers": "content-type"}
            reply = server.send("OPTIONS", COMPLETIONS, headers=asking)
            self.assertEqual(reply.status, 204)
            self.assertEqual(reply.headers["Access-Control-Allow-Headers"], "content-type")
            reply = post(server, Origin=PAGE, Host="box.example:8000")
            self.assertEqual(reply.status, 200)
            self.assertEqual(reply.headers["Access-Control-Allow-Origin"], PAGE)
            self.assert_refused(post(server, Origin=f"{PAGE}.other.example"), 403)

    def test_an_origin_that_no_browser_would_send(self):
        for origin in f"{PAGE}/", f"{PAGE}/chat", "app.example":
            done = INFER.attempt("serve", "--model", "./absent", "--allow-origin", origin)
            self.assertEqual(done.returncode, 2)
            self.assertIn("a scheme and a host", done.stderr)

    def test_an_open_address_needs_a_key(self):
        # The model is missing, so no run gets as far as a socket.
        def attempt(host, *flags):
            words = ("serve", "--model", "./no-such-model", "--host", host, *flags)
            return INFER.attempt(*words)

        for host in "0.0.0.0", "::":
            done = attempt(host)
            self.assertEqual(done.returncode, 2)
            self.assertIn("INFER_API_KEY", done.stderr)
        for words in ("0.0.0.0", "--api-key", KEY), ("::", "--no-api-key"), ("::1",):
            self.assertIn("cannot open the model folder", attempt(*words).stderr)

    def test_a_key_that_no_client_could_send(self):
        for key in f"{KEY}\n", f"{KEY}\r", f" {KEY}":
            done = INFER.attempt("serve", "--model", "./absent", environment={"INFER_API_KEY": key})
            self.assertEqual(done.returncode, 2)
            self.assertIn("one ASCII word", done.stderr)
            self.assertNotIn(KEY, done.stderr)

    def test_an_empty_key_does_not_open_the_server(self):
        words = ("serve", "--model", "./absent")
        for key in "", " ":
            for done in (
                INFER.attempt(*words, environment={"INFER_API_KEY": key}),
                INFER.attempt(*words, "--api-key", key, environment={"INFER_API_KEY": KEY}),
            ):
                self.assertEqual(done.returncode, 2)
                self.assertIn("--api-key", done.stderr)

    def test_a_port_in_use(self):
        with serving(FIXTURE.folder) as server:
            done = INFER.attempt("serve", "--model", FIXTURE.folder, "--port", server.port)
        self.assertEqual(done.returncode, 1)
        self.assertIn("--port", done.stderr)
