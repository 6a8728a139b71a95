"""The README's chart."""

_COLOURS = {"kube-scheduler": "#9ca3af", "berth": "#2f6fde"}
_LEFT, _WIDTH, _ROW = 110, 480, 46


def draw(rates):
    """`rates` has each contender's pods a second, for each workload."""
    scale = _WIDTH / max(rate for each in rates.values() for rate in each.values())
    parts = [
        '<text x="10" y="22" font-weight="bold">Pods bound a second: 5,000 nodes, a real API server, two cores</text>'
    ]
    for row, (workload, each) in enumerate(rates.items()):
        top = 40 + row * _ROW
        parts.append(f'<text x="{_LEFT - 10}" y="{top + 22}" text-anchor="end">{workload}</text>')
        for place, (contender, colour) in enumerate(_COLOURS.items()):
            y, width = top + place * 18, round(each[contender] * scale)
            parts.append(f'<rect x="{_LEFT}" y="{y}" width="{width}" height="16" rx="2" fill="{colour}"/>')
            parts.append(
                f'<text x="{_LEFT + width + 6}" y="{y + 13}">{each[contender]:,} {contender if not row else ""}</text>'
            )
        x = _LEFT + round(each["ceiling"] * scale)
        parts.append(f'<path d="M{x} {top}v17" stroke="#c2410c" stroke-width="2"/>')
        parts += [] if row else [f'<text x="{x + 6}" y="{top + 13}" fill="#c2410c">the API server\'s limit</text>']
    size = f'width="740" height="{44 + len(rates) * _ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2937">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
