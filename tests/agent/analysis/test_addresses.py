"""The rule alone: nothing here opens a socket."""

import pytest

from cede.agent.analysis.addresses import is_local

LOCAL = """
    127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 169.254.0.1 169.254.169.254 100.100.100.200 :: ::1 fe80::1 febf::1%2
    ::ffff:127.0.0.1 ::ffff:a9fe:1 ::ffff:0.0.0.0 ::127.0.0.1 ::ffff:0:7f00:1 64:ff9b::a9fe:1 fd00:ec2::254
"""
OTHERS = """
    10.96.0.10 192.168.1.1 100.64.0.1 128.0.0.1 169.255.0.1 203.0.113.7 fd12::1 fec0::1 2001:db8::7f00:1
    ::ffff:10.96.0.10 64:ff9b::cb00:7107
"""


@pytest.mark.parametrize("address", LOCAL.split() + OTHERS.split())
def test_only_the_pods_and_its_nodes_own_addresses_are_local(address):
    assert is_local(address) == (address in LOCAL.split())
