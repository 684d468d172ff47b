# Values for strings, whose form a schema seldom states. The first that fits and that the server accepts is taken.
#
# "for" is matched against the field's format, pattern, present value and path, in this order and in lower case.
# Hosts and addresses are reserved ones, so that a controller that uses them reaches nobody.
- {for: '://|^uri |ur[il]s?$|endpoints?$', value: 'https://vary.invalid'}
- {for: '^date-time ', value: '2031-01-01T00:00:00Z'}
- {for: '^cidr |cidrs?$|ranges?$', value: 198.51.100.0/24}
- {for: '^ipv4 |ips?$|address(es)?$', value: 192.0.2.1}
- {for: '^hostname |(host|hostname|domain|server)s?$', value: vary.invalid}
- {for: 'email$', value: vary@vary.invalid}
- {for: '^byte ', value: dmFyeQ==}
- {for: 'cpu$', value: 300m}
- {for: 'kmgtpe|(memory|size|storage|capacity)$', value: 3Gi}
- {for: '^duration |ms\||(duration|timeout|interval|period|ttl|delay|retention)$', value: 90s}
- {for: '(schedule|cron)$', value: 7 3 * * *}
- {for: 'version$', value: 1.2.3}
- {for: '(path|dir)$', value: /vary}
- {for: 'level$', value: debug}
- {for: 'pullpolicy$', value: Never}
- {for: 'service\.?type$', value: NodePort}
- {for: 'protocol$', value: UDP}
- {for: 'accessmodes?$', value: ReadWriteMany}
