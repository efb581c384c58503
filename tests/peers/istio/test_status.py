"""What istiod does to a VirtualService's status, with its analysis on, and that cede is unmoved by it."""

from cede.config.manifest import dig
from tests.support.apps import annotated, config_map
from tests.support.rollouts import destination, service, virtual_service
from tests.support.waiting import wait_for


def test_a_generation_is_stamped_only_with_a_message_and_a_stale_one_holds_up_no_wave(app):
    def route(name, host, prefix="/"):
        return virtual_service(destination(host, 100), name=name, prefix=prefix)

    def status(name):
        return app.get("VirtualService", name).get("status", {})

    def until_stamped(name, generation):
        wait_for(
            lambda: str(status(name).get("observedGeneration")) == str(generation), f"{name}'s stamp", 120
        )

    services = [service(name) for name in ("sound", "mended", "faulty")]
    app.deploy(*services, route("sound", "sound"), route("mended", "missing"), route("faulty", "missing"))
    until_stamped("mended", 1)
    stamped = status("mended")
    assert [dig(each, "type", "code") for each in stamped["validationMessages"]] == ["IST0101"]

    later = annotated(config_map(wave="1"), {"sync-wave": "1"})
    app.deploy(route("mended", "mended"), later, flags=["--wait"])
    assert app.get("ConfigMap", "settings")
    app.deploy(route("faulty", "missing", "/a"))
    until_stamped("faulty", 2)  # So the analysis has seen both commits.
    assert app.get("VirtualService", "mended")["metadata"]["generation"] == 2
    assert (status("sound"), status("mended")) == ({}, stamped)
    app.assert_converged("--wait")
