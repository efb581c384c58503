"""The addresses that mean cede's own pod or its node, where a confined app has no business."""

from ipaddress import IPv4Address, ip_address, ip_network

_LOCAL = [
    ip_network(each)
    for each in (
        *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "fe80::/10"),
        *("100.100.100.200/32", "fd00:ec2::/32", "fd20:ce::254/128"),  # Clouds' metadata outside link-local.
    )
]
# Each ends in an IPv4 address: compatible (which covers :: and ::1), mapped, translated, and NAT64.
_WRAPPING = [ip_network(each) for each in ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")]


def is_local(resolved: str) -> bool:
    address = ip_address(resolved)
    if any(address in network for network in _WRAPPING):
        address = IPv4Address(address.packed[-4:])
    return any(address in network for network in _LOCAL)
