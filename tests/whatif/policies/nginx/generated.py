"""Seeded nginx configurations and traffic. Each configuration lists the features that it was given."""

import random
from dataclasses import dataclass

EPOCH = 1_700_000_000_000
FEATURES = [
    *(
        "include",
        "server names",
        "wildcard names",
        "regex names",
        "two ports",
        "exact location",
        "prefix location",
    ),
    *("^~ location", "regex location", "PCRE only", "nested location", "inherited limits", "several zones"),
    *("shared zone", "map", "geo", "empty keys", "real_ip", "real_ip_recursive", "merge_slashes", "rewrite"),
    *("if", "set", "return", "try_files", "named location", "index", "error_page", "internal", "dry run"),
    *("limit_conn", "delay", "idle sweep", "log_format", "JSON log_format"),
]
FILES = ["index.html", "a/index.php", "a/x.php", "a/b/x.png", "api/x.png", "oops.html"]
HOSTS = [
    "one.test",
    "ONE.test:80",
    "www.one.test",
    "a.b.one.test",
    "two.test",
    "two.example",
    "n7.test",
    "other",
]
PEERS = ["127.0.0.1", "127.0.0.2", "127.0.1.3", "127.0.1.4", "127.9.0.5"]
HOPS = [
    "192.0.2.1",
    "192.0.2.2",
    "198.51.100.7",
    "127.0.1.9",
    "2001:db8::1",
    "2001:DB8:0::1",
    "192.0.2.1:99",
    "junk",
]
PATHS = [
    "/",
    "/a",
    "/a/",
    "/a/b",
    "/a/b/",
    "/a/b/x.png",
    "/a/x.php",
    "/a/X.PHP",
    "/ab",
    "/api",
    "/api/",
    "/api/x.png",
]
PATHS += ["/api/v1/7", "/api/v2/8", "/login", "/login/", "/old/7", "/old/a/b", "/oops.html", "/caf%C3%A9"]
ODD_PATHS = [
    "//api//v1/7",
    "/%61pi/v1/7",
    "/a/../login",
    "/a/./b/",
    "/a%2Fb",
    "/a/b/..",
    "/../a",
    "/%zz",
    "/a/%2e%2e/api/",
]
ODD_PATHS += ["/login%0A", "/login#x", "/a/b/.", "/login%3Fx", "http://two.test/login", "/a%20b.php"]
KEYS = {
    "$binary_remote_addr": (),
    "$remote_addr": (),
    "$server_name": (),
    "$host": (),
    "all": (),
    "$binary_remote_addr$uri": (),
    '"${request_method}:$request_uri"': (),
    "$http_x_key": ("empty keys",),
    "$arg_k": ("empty keys",),
    "$cookie_s": ("empty keys",),
    "$outsider": ("geo", "map", "empty keys"),
    "$bot": ("map", "empty keys"),
    "$writer": ("map", "empty keys"),
    "$version": ("map",),
    "$site": ("map",),
    "$range": ("geo",),
    "$mine": ("set", "empty keys"),
}
TABLES = r"""
    geo $inside { default 0; 127.0.1.0/24 1; 127.0.1.4 0; 192.0.2.2 1; 2001:db8::/32 1; }
    geo $http_x_real_ip $range { ranges; default ""; 192.0.2.0-192.0.2.1 low; 198.51.100.0-198.51.101.9 high; }
    map $inside $outsider { 0 $binary_remote_addr; 1 ""; }
    map $http_user_agent $bot { default ""; ~*(bot|spider) $http_user_agent; CURL tool; "~^(?!x)q\"" quoted; }
    map $request_method $writer { default ""; POST $binary_remote_addr; PUT $binary_remote_addr; }
    map $uri $version { ~^/api/v(?<number>\d)/ v$number; ~^/a/(.) $1; /login in; default other; }
    map $host $site { hostnames; .one.test one; two.* two; default $host; }
"""
LOGGED = [
    *("remote_addr", "realip_remote_addr", "host", "server_port", "request", "status", "http_user_agent"),
    *("http_x_key", "http_cookie", "http_x_real_ip", "http_x_forwarded_for", "msec", "request_time"),
]
LOCATIONS = {
    "/": ["/a/b/", r"~ \.png$"],
    "/a": ["/a/b", "= /a/x.php", r"~* \.php$"],
    "/a/": ["^~ /a/b/", r"~ ^/a/(\w)"],
    "/api/": ["/api/v1/", r"~ /(?<id>\d+)$"],
    "^~ /api/v1/": [r"~ 7$"],
    "^~ /a/b": [],
    "= /login": [],
    "= /": [],
    "= /oops.html": [],
    "/café": [],
    r"~ \.php$": [],
    r"~* \.(PNG|php)$": [r"~ ^/a/"],
    "~ ^/login$": [],
    r'~ "^/api/v\d{1,2}/"': [],
    "~ ^/(?!api)[a-z]++/$": [],
}
TARGETS = ["/login", "/api/v1/7", "/a/x.php", "/a/b/", "/api/v2/8?k=new", "/oops.html"]
CONDITIONS = [
    *(
        "$request_method = POST",
        "$http_x_key",
        "$arg_k != a",
        "$http_user_agent ~* bot",
        "$uri !~ ^/a",
        "$inside",
    ),
    *("-f $request_filename", "!-e $request_filename", "$version = v1", "$host ~ ^(www|a)\\.", "$mine = ''"),
]


@dataclass(frozen=True)
class Request:
    at: int
    until: int | None  # when its body comes, if it is slow
    peer: str
    port: int  # 0 or 1
    head: str


class Config:
    """`{port0}`, `{port1}` and `{folder}` are left to fill in. Nothing in it leads off the machine."""

    def __init__(self, seed, *, holds=True):
        self._random = rng = random.Random(f"config {seed}")
        self.features, self.files, self._used, self._listens = set(), {}, set(), False
        self._zones = {f"z{n}": rng.choice(list(KEYS)) for n in range(rng.randint(1, 4))}
        self._slots = {f"c{n}": rng.choice(list(KEYS)) for n in range(2) if holds and rng.random() < 0.25}
        rates = {zone: rng.choice(["1r/s", "2r/s", "10r/s", "30r/m", "7r/m", "1r/m"]) for zone in self._zones}
        self._slow = {zone for zone, rate in rates.items() if rate == "1r/m"}
        lines = [
            f"limit_req_zone {key} zone={zone}:1m rate={rates[zone]};" for zone, key in self._zones.items()
        ]
        lines += [f"limit_conn_zone {key} zone={zone}:1m;" for zone, key in self._slots.items()]
        lines += [self._included(TABLES), self._log_format(), "limit_req_status 429;", "root {folder}/root;"]
        lines += (
            self._maybe(0.1, "merge_slashes off;", "merge_slashes") + self._real_ip(0.35) + self._limits(0.3)
        )
        names = [
            ("one.test", ""),
            ("*.one.test two.*", "wildcard names"),
            (r"~^n(?<n>\d)\.test$ .b.one.test", "regex names"),
        ]
        servers = [self._server(*each) for each in rng.sample(names, rng.choice([1, 1, 2, 3]))]
        self.features |= {"server names"} if len(servers) > 1 else set()
        self.http = "\n".join([*lines, *servers])

    def _maybe(self, chance, text, *features):
        if self._random.random() >= chance:
            return []
        self.features.update(filter(None, features))
        return [text]

    def _included(self, text):
        if self._random.random() > 0.3:
            return text
        self.features.add("include")
        self.files[name := f"parts/{len(self.files)}.x.conf"] = text
        return f"include {self._random.choice([name, name.replace('x.', '*.')])};"

    def _log_format(self):
        names = [
            *self._random.sample(LOGGED, len(LOGGED)),
            "limit_req_status",
            "limit_conn_status",
            "http_x_id",
        ]
        if self._random.random() < 0.3:
            self.features.add("JSON log_format")
            pairs = ",".join(f'"f{n}":"${name}"' for n, name in enumerate(names))
            written = f"escape=json '{{{pairs}}}'"
        else:
            self.features.add("log_format")
            written = "\n".join(f"""'{n}="${name}" '""" for n, name in enumerate(names)) + " 'end'"
        logs = (f"access_log {name}.log {name};" for name in ("own", "truth", "poor"))
        return f"log_format own {written}; " + " ".join(logs)

    def _real_ip(self, chance):
        header = self._random.choice(
            ["", "real_ip_header X-Forwarded-For;", "real_ip_header X-Forwarded-For;"]
        )
        lines = self._maybe(
            chance, f"set_real_ip_from 127.0.1.0/24; set_real_ip_from 127.0.0.2; {header}", "real_ip"
        )
        return lines and lines + self._maybe(0.5, "real_ip_recursive on;", "real_ip_recursive")

    def _limits(self, chance):
        rng, lines = self._random, []
        if rng.random() < chance:
            zones = rng.sample(list(self._zones), rng.randint(1, len(self._zones)))
            self.features |= {"several zones"} if len(zones) > 1 else set()
            for zone in zones:
                options = rng.choice(["", "burst=1 nodelay", "burst=3 nodelay", "burst=2", "burst=4 delay=2"])
                self.features.update(KEYS[self._zones[zone]], ["shared zone"] * (zone in self._used))
                self.features.update(["delay"] * options.endswith("2"), ["idle sweep"] * (zone in self._slow))
                self._used.add(zone)
                lines.append(f"limit_req zone={zone} {options};")
        else:
            self.features.add("inherited limits")
        for zone in self._slots:
            lines += self._maybe(chance * 0.7, f"limit_conn {zone} {rng.randint(1, 2)};", "limit_conn")
        lines += self._maybe(0.07, f"limit_req_dry_run {rng.choice(['on', 'on', 'off'])};", "dry run")
        return lines + self._maybe(0.05 * bool(self._slots), "limit_conn_dry_run on;")

    def _action(self):
        rng = self._random
        flag = rng.choice(["", "last", "last", "break", "permanent"])
        text, feature = rng.choice(
            [
                (f"rewrite ^/old/(.*)$ /{rng.choice(['api/v1/', '', 'a/'])}$1 {flag};", "rewrite"),
                (
                    f"rewrite {rng.choice(['^/a', 'png$', '^/login', '^/api/v2'])} {rng.choice(TARGETS)} {flag};",
                    "rewrite",
                ),
                (f"set $mine {rng.choice(['$remote_addr', 'same', '$arg_k', '$uri', '$version'])};", "set"),
            ]
        )
        self.features.add(feature)
        return text

    def _answer(self):
        self.features.add("return")
        return self._random.choice(
            ["return 200 ok;", "return 404;", "return 418;", "return 404 no;", "return 301 /a;"]
        )

    def _script(self, most):
        rng, lines = self._random, []
        for _ in range(rng.randint(0, most)):
            if rng.random() < 0.5:
                self.features.add("if")
                body = rng.choice([self._action, self._action, self._answer, lambda: "break;", str])()
                lines.append(f"if ({rng.choice(CONDITIONS)}) {{ {body} }}")
            else:
                lines.append(self._action())
        return lines

    def _location(self, name, inner):
        rng = self._random
        kind = {"=": "exact", "^": "^~", "~": "regex", "/": "prefix", "@": "named"}[name[0]]
        self.features.update([f"{kind} location"], ["PCRE only"] * ("?!" in name))
        lines = self._limits(0.55) + self._script(rng.choice([0, 0, 2])) + self._real_ip(0.03)
        fallback = rng.choice(["@app", "=404", "/a/x.php?$args", "/login"])
        lines += self._maybe(0.25, f"try_files $uri {rng.choice(['', '$uri/'])} {fallback};", "try_files")
        lines += self._maybe(0.04 * (name != "@app"), "internal;", "internal") + self._error_page(0.08)
        lines += [self._answer()] if rng.random() < 0.12 else []
        lines += [rng.choice(["", "empty_gif;", *["proxy_pass http://unix:{folder}/nobody;"] * 2])]
        for each in rng.sample(inner, rng.randint(0, len(inner))):
            self.features.add("nested location")
            lines.append(self._location(each, []))
        return f"location {name} {{\n" + "\n".join(lines) + "\n}"

    def _error_page(self, chance):
        page = self._random.choice(["404 /oops.html", "418 = @app", "502 429 /oops.html", "404 418 /login"])
        return self._maybe(chance, f"error_page {page};", "error_page")

    def _server(self, names, feature):
        rng = self._random
        ports = rng.choice([[0], [0], [0, 1]]) if self._listens else [0, 1]
        self._listens = True
        self.features.update(filter(None, [feature, "two ports" * (len(ports) == 1)]))
        lines = [
            *(f"listen 127.0.0.1:{{port{port}}};" for port in ports),
            f"server_name {names};",
            "set $mine '';",
        ]
        lines += self._limits(0.35) + self._script(2) + self._real_ip(0.08) + self._error_page(0.2)
        lines += [*self._maybe(0.4, "index index.php index.html;", "index"), self._location("@app", [])]
        chosen = rng.sample(list(LOCATIONS), rng.randint(1, 7))
        lines += [self._included(self._location(name, LOCATIONS[name])) for name in chosen]
        return "server {\n" + "\n".join(lines) + "\n}"


def traffic(seed, count):
    rng, now, requests, ends = random.Random(f"traffic {seed}"), EPOCH, [], set()
    while len(requests) < count:
        now += rng.choice([1, 30, 400, 1000, 3000, 61_000 * (rng.random() < 0.3)])
        peer, host, port = rng.choice(PEERS), rng.choice(HOSTS), int(rng.random() < 0.2)
        headers = {
            "User-Agent": rng.choice(["curl", "GoodBot", "a spider", "Mozilla", 'q"é\\']),
            "X-Key": rng.choice([None, None, "k1", "k2", "0"]),
            "Cookie": rng.choice([None, "s=1", "xs=2; S=3", "t=1"]),
            "X-Real-IP": rng.choice([None, *HOPS[:3], "junk"]),
            "X-Forwarded-For": rng.choice([", ", ","]).join(rng.sample(HOPS, rng.randint(0, 3))),
        }
        path = rng.choice(PATHS)
        for _ in range(rng.choice([1, 2, 4, 8])):
            now += rng.choice([0, 0, 1, 20, 100, 500])
            path = path if rng.random() < 0.6 else rng.choice(rng.choice([PATHS, PATHS, ODD_PATHS]))
            target = path + rng.choice(["", "", "", "?k=a", "?x=1&k=b", "?kk=c"])
            until = now + rng.choice([5, 300, 1500, 4000]) if rng.random() < 0.3 else None
            while until in ends:
                until += 1
            ends.add(until or 0)
            method = "POST" if until else rng.choice(["GET"] * 12 + ["HEAD", "PUT", "TRACE", "get"])
            given = {**headers, "Host": host, "Content-Length": until and "1"}
            head = "".join(f"{name}: {value}\r\n" for name, value in given.items() if value)
            requests.append(Request(now, until, peer, port, f"{method} {target} HTTP/1.0\r\n{head}"))
    return requests[:count]
