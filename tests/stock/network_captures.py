"""Writes one RoCE conversation as FORM.pcap, for each way that networks and their mirrors wrap it."""

from collections.abc import Callable
from struct import pack

IPV4, IPV6, ROCE1, ERSPAN, ERSPAN3, BRIDGED = 0x0800, 0x86DD, 0x8915, 0x88BE, 0x22EB, 0x6558
UDP, GRE, BTH = 17, 47, 0x1B
CHECKSUM, KEY, SEQUENCE = 0x8000, 0x2000, 0x1000
MORE_FRAGMENTS = 0x2000


def transport(opcode, qpn, psn, rest):
    return pack("!BBHII", opcode, 0, 0xFFFF, qpn, psn) + rest + bytes(4)


NOTIFICATION = (2, 1, transport(0x81, 0x11, 0, bytes(16)))
CONVERSATION = [
    (1, 2, transport(0x0A, 0x22, 7, pack("!QII", 0x1000, 5, 200) + bytes(200))),
    NOTIFICATION,
    NOTIFICATION,
    (2, 1, transport(0x11, 0x11, 7, pack("!I", 1))),
]


def ethernet(kind, payload):
    return bytes([2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2]) + pack("!H", kind) + payload


def host(number):
    return bytes([10, 0, 0, number])


def ipv4(source, to, protocol, payload, flags=0):
    header = pack("!BBHHHBBH", 0x45, 0, 20 + len(payload), 0, flags, 64, protocol, 0)
    return header + host(source) + host(to) + payload


def ipv6(source, to, protocol, payload, prefix=bytes(10) + b"\xff\xff"):
    header = pack("!IHBB", 6 << 28, len(payload), protocol, 64)
    return header + prefix + host(source) + prefix + host(to) + payload


def routed(source, to, packet):
    return ipv4(source, to, UDP, pack("!4H", 50000, 4791, 8 + len(packet), 0) + packet)


def roce2(*packet):
    return ethernet(IPV4, routed(*packet))


def roce1(source, to, packet):
    return ethernet(ROCE1, ipv6(source, to, BTH, packet))


def gre(flags, kind, payload):
    return pack("!HH", flags, kind) + bytes(4 * bin(flags).count("1")) + payload


def mirrored(tunnel, flags=0):
    return ethernet(IPV4, ipv4(8, 9, GRE, tunnel, flags))


def erspan2(frame):
    return gre(SEQUENCE, ERSPAN, pack("!HHI", 1 << 12, 1, 0) + frame)


def erspan3(last_bits, frame):
    return gre(SEQUENCE, ERSPAN3, pack("!HHIHH", 2 << 12, 1, 0, 0, last_bits) + frame)


FORMS: dict[str, Callable[..., bytes]] = {
    "plain": roce2,
    "roce1": roce1,
    "vlans": lambda *p: ethernet(0x88A8, pack("!4H", 1, 0x8100, 2, IPV4) + routed(*p)),
    "erspan1": lambda *p: mirrored(gre(0, ERSPAN, roce2(*p))),
    "erspan2": lambda *p: mirrored(erspan2(roce2(*p) + b"FCS!")),
    "erspan3": lambda *p: mirrored(erspan3(0, roce2(*p))),
    "erspan3-platform": lambda *p: mirrored(erspan3(1, pack("!II", 3 << 26, 0) + roce2(*p))),
    "erspan3-ip": lambda *p: mirrored(erspan3(2 << 10, routed(*p))),
    "erspan-ipv6": lambda *p: ethernet(IPV6, ipv6(8, 9, GRE, erspan2(roce2(*p)), b"\xfd" * 12)),
    "erspan-roce1": lambda *p: mirrored(erspan2(roce1(*p))),
    "erspan-truncated": lambda *p: mirrored(erspan2(roce2(*p)[:128])),
    "erspan-fragment": lambda *p: mirrored(erspan2(roce2(*p))[:128], MORE_FRAGMENTS),
    "gre": lambda *p: mirrored(gre(CHECKSUM | KEY, BRIDGED, roce2(*p))),
}

for name, wrap in FORMS.items():
    with open(name + ".pcap", "wb") as file:
        file.write(pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for time, sent in enumerate(CONVERSATION):
            frame = wrap(*sent)
            file.write(pack("<4I", 1, 10 * time, len(frame), len(frame)) + frame)
