# Each list of the layer has new entries before and after the base's, and names
# those in another order. No list is sorted.
base:
  metadata: {finalizers: [m, c, x]}
  spec:
    initContainers: [{name: migrate}, {name: chown}]
    containers:
    - name: web
      env:
      - {name: ZONE, value: a}
      - {name: URL, value: none}
      - {name: PORT, value: "80"}
      - {name: MODE, value: slow}
      - {name: ADDR, value: "localhost:$(PORT)"}
      - {name: NOTE, value: none}
      - {name: LEVEL, value: info}
      ports: [{containerPort: 8080}, {containerPort: 53, protocol: UDP}, {containerPort: 443}]
      volumeMounts: [{name: tmp, mountPath: /tmp}, {name: data, mountPath: /data}]
    - name: cache
    - name: metrics
    volumes: [{name: tmp, emptyDir: {}}, {name: data, emptyDir: {}}, {name: logs, emptyDir: {}}]
layer:
  metadata: {finalizers: [z, x, m, a]}
  spec:
    initContainers: [{name: wait}, {name: chown, image: c}, {name: migrate, image: m}, {name: audit}]
    containers:
    - name: proxy
    - {name: metrics, image: m}
    - name: web
      env:
      - {name: USER, value: u}
      - {name: SCHEME, value: https}
      - {name: MODE, value: $(LATE)}
      - {name: NOTE, value: $$(LEVEL)}
      - {name: URL, value: "$(SCHEME)://$(ADDR)"}
      - {name: LATE, value: l}
      - {name: BANNER, value: $(ZONE)}
      ports:
      - {containerPort: 9090}
      - {containerPort: 443, protocol: TCP, name: tls}
      - {containerPort: 53}
      - {containerPort: 8080, name: http}
      - {containerPort: 22}
      volumeMounts:
      - {name: tls, mountPath: /tls}
      - {name: data, mountPath: /data, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      - {name: config, mountPath: /config}
    - name: agent
    volumes:
    - {name: tls, secret: {secretName: s}}
    - {name: logs, emptyDir: {medium: Memory}}
    - {name: tmp, hostPath: {path: /tmp}}
    - {name: config, configMap: {name: c}}
want:
  metadata: {finalizers: [m, c, x, z, a]}
  spec:
    initContainers: [{name: migrate, image: m}, {name: chown, image: c}, {name: wait}, {name: audit}]
    containers:
    - name: web
      env:
      - {name: ZONE, value: a}
      - {name: PORT, value: "80"} # moved for ADDR
      - {name: ADDR, value: "localhost:$(PORT)"} # moved for URL
      - {name: SCHEME, value: https} # new, and moved for URL
      - {name: URL, value: "$(SCHEME)://$(ADDR)"}
      - {name: MODE, value: $(LATE)}
      - {name: NOTE, value: $$(LEVEL)}
      - {name: LEVEL, value: info} # not moved: the reference is escaped
      - {name: USER, value: u}
      - {name: LATE, value: l} # not moved: the layer lists it after MODE
      - {name: BANNER, value: $(ZONE)}
      ports:
      - {containerPort: 8080, name: http}
      - {containerPort: 53, protocol: UDP}
      - {containerPort: 443, protocol: TCP, name: tls}
      - {containerPort: 9090}
      - {containerPort: 53}
      - {containerPort: 22}
      volumeMounts:
      - {name: tmp, mountPath: /tmp}
      - {name: data, mountPath: /data, readOnly: true}
      - {name: tls, mountPath: /tls}
      - {name: config, mountPath: /config}
    - name: cache
    - {name: metrics, image: m}
    - name: proxy
    - name: agent
    volumes:
    - {name: tmp, hostPath: {path: /tmp}}
    - {name: data, emptyDir: {}}
    - {name: logs, emptyDir: {medium: Memory}}
    - {name: tls, secret: {secretName: s}}
    - {name: config, configMap: {name: c}}
