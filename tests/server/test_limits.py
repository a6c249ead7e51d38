"""Clients that send too much, wait too long or leave; and the server's end."""

import json
import select
import signal
import socket
from contextlib import closing, suppress

from server_case import COMPLETIONS, ENDLESS, FIXTURE, ServerCase, serving, wait_until

HEAD = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


class Limits(ServerCase):
    def test_a_large_body(self):
        with serving(FIXTURE.folder, "--max-body", 1000) as server:
            with server.socket() as client:  # it is refused before any of it is sent
                client.sendall(f"{HEAD}Content-Length: 1001\r\n\r\n".encode())
                self.assertIn(b" 413 ", client.recv(100))
            body = b'{"prompt": "a"}'.ljust(1000)
            self.assert_refused(server.send("POST", COMPLETIONS, iter([body, b" "])), 413)
            self.assertEqual(server.send("POST", COMPLETIONS, iter([body])).status, 200)

    def test_a_full_queue_and_clients_that_leave(self):
        with serving(self.long_model(), "--max-sequences", 2, "--max-queue", 2) as server:
            self.assert_refused(server.post(COMPLETIONS, prompt="a", n=5), 400, "limit of 4")
            running = [server.begin(**ENDLESS, stream=stream) for stream in (False, True)]
            server.wait_for(sequences_running=2)
            waiting = [server.begin(**ENDLESS, stream=stream) for stream in (False, True)]
            server.wait_for(sequences_waiting=2)
            reply = server.post(COMPLETIONS, prompt="a", stream=True)
            self.assert_refused(reply, 429, "queue")
            self.assertEqual(reply.headers["Retry-After"], "1")

            for connection in waiting:
                connection.close()
            server.wait_for(sequences_running=2, sequences_waiting=0)
            for connection in running:
                connection.close()
            server.wait_for(kv_pages_used=0, **{'requests_total{status="499"}': 4})

    def test_too_many_connections(self):
        with serving(FIXTURE.folder, "--max-connections", 2) as server:
            with server.socket(), server.socket():
                self.assert_refused(server.send("GET", "/health"), 429, "connections")
            wait_until(lambda: server.send("GET", "/health").status == 200)

    def test_silent_and_trickling_clients_are_cut_off(self):
        starts = {"": b"", f"{HEAD}X-Slow: ": b"x", f"{HEAD}Content-Length: 99999\r\n\r\n": b" "}
        with serving(FIXTURE.folder, "--idle-timeout", 1) as server:
            for start, drip in starts.items():
                with server.socket() as client, suppress(ConnectionError):
                    client.sendall(start.encode())
                    for _ in range(1000):
                        if select.select([client], [], [], 0.1)[0]:
                            break
                        client.sendall(drip)
                    self.assertEqual(client.recv(100, socket.MSG_DONTWAIT), b"")

    def test_waiting_for_the_model_is_not_idling(self):
        with serving(self.long_model(), "--max-sequences", 1, "--idle-timeout", 3) as server:
            first = server.begin(**ENDLESS)
            server.wait_for(sequences_running=1)
            with (
                closing(server.begin(prompt="a")) as whole,
                closing(server.begin(prompt="a", stream=True)) as streamed,
            ):
                stream = streamed.getresponse()
                self.assertEqual(stream.readline(), b": waiting\n")
                first.close()
                self.assertTrue(stream.read().endswith(b"data: [DONE]\n\n"))
                self.assertEqual(whole.getresponse().status, 200)

    def test_a_client_that_does_not_read_delays_nobody(self):
        # The reply is several megabytes, more than sockets usually hold.
        large = {**ENDLESS, "max_tokens": 400, "n": 32, "logprobs": 20, "stream": True}
        with (
            serving(FIXTURE.folder, "--idle-timeout", 600) as server,
            closing(server.begin(**large)) as slow,
        ):
            stream = slow.getresponse()
            server.wait_for(sequences_running=0, sequences_waiting=0)
            self.assertEqual(server.post(COMPLETIONS, prompt="a").status, 200)
            self.assertEqual(stream.read().count(b'"finish_reason":"length"'), 32)

    def test_a_client_that_stops_reading_is_cut_off(self):
        with (
            serving(self.long_model(), "--idle-timeout", 3, "--verbose") as server,
            closing(server.begin(**ENDLESS, n=32, logprobs=20, stream=True)),
        ):
            # Polling the metrics would put each poll under the same short deadline.
            wait_until(lambda: f"499 {COMPLETIONS}" in server.log())
            server.wait_for(kv_pages_used=0, **{'requests_total{status="499"}': 1})

    def test_sigterm_lets_requests_finish(self):
        with serving(self.long_model(), "--max-sequences", 1) as server:
            first = server.begin(**ENDLESS)
            server.wait_for(sequences_running=1)
            with (
                closing(server.begin(prompt="a", ignore_eos=True)) as second,
                closing(server.connect()) as kept,
                server.socket(),
            ):
                server.wait_for(sequences_waiting=1)
                kept.request("GET", "/health")
                kept.getresponse().read()
                server.process.terminate()
                wait_until(lambda: "stopping" in server.log())
                self.assertRaises(ConnectionRefusedError, server.socket)
                kept.request("GET", "/health")
                self.assertEqual(kept.getresponse().status, 503)
                first.close()
                self.assertEqual(json.load(second.getresponse())["usage"]["completion_tokens"], 16)
                self.assertEqual(server.process.wait(), 0)

    def test_a_second_sigterm_ends_it(self):
        with (
            serving(self.long_model(), exit_status=-signal.SIGTERM) as server,
            closing(server.begin(**ENDLESS)),
        ):
            server.wait_for(sequences_running=1)
            server.process.terminate()
            wait_until(lambda: "stopping" in server.log())
            server.process.terminate()
            server.process.wait()
