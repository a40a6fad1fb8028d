# twemproxy, spreading keys over two Shardwell servers. See docs/replication.md.
# nutcracker --conf-file nutcracker.yml --stats-addr 127.0.0.1

shardwell:
  listen: 127.0.0.1:22121
  redis: true
  hash: murmur
  # Keys with the same {tag} go to the same server, as commands on several keys need.
  hash_tag: "{}"
  distribution: ketama
  # In milliseconds.
  timeout: 3000
  # A server that is down gives errors. Ejecting it would move its keys, which suits only a cache.
  auto_eject_hosts: false
  # ADDRESS:WEIGHT NAME. The name places the keys, so a server can change its address.
  servers:
    - 127.0.0.1:6379:1 first
    - 127.0.0.1:6380:1 second
