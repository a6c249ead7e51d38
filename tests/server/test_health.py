"""A rank that fails, on simulated GPUs."""

import unittest

from server_case import COMPLETIONS, FIXTURE, ServerCase, serving

from command import ON_SIMULATOR


@unittest.skipUnless(ON_SIMULATOR.program.exists(), "infer-sim is built only with CUDA's toolkit")
class Health(ServerCase):
    def test_it_fails_once_a_rank_has(self):
        failing = {"INFER_SIM_FAIL": "cudaGraphLaunch:40"}
        with serving(
            FIXTURE.folder, "--tp", 2, command=ON_SIMULATOR, environment=failing, exit_status=1
        ) as server:
            self.assertEqual(server.send("GET", "/health").status, 200)
            reply = server.post(COMPLETIONS, prompt="a", max_tokens=100, ignore_eos=True)
            self.assert_refused(reply, 500)
            self.assert_refused(server.send("GET", "/health"), 503, "a rank has failed")
            self.assert_refused(server.post(COMPLETIONS, prompt="a"), 503)
            self.assertEqual(server.metrics()["infer_kv_pages_used"], 0)
