package merge_test

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
)

// clusterSpec is the spec of a custom resource.
type clusterSpec struct {
	Version  string          `json:"version,omitempty"`
	Paused   bool            `json:"paused,omitempty"`
	Labels   labels          `json:"labels,omitempty"`
	Pools    []pool          `json:"pools,omitempty" patchMergeKey:"name"`
	Users    map[string]user `json:"users,omitempty"`
	Backup   *backup         `json:"backup,omitempty"`
	Restore  *backup         `json:"restore,omitempty"`
	Features []string        `json:"features,omitempty" patchStrategy:"merge"`
}

type labels map[string]string

type pool struct {
	Name      string             `json:"name"`
	Image     string             `json:"image,omitempty"`
	Replicas  *int32             `json:"replicas,omitempty"`
	Storage   *resource.Quantity `json:"storage,omitempty"`
	Zones     []string           `json:"zones,omitempty"`
	Labels    labels             `json:"labels,omitempty"`
	Settings  []setting          `json:"settings,omitempty" patchMergeKey:"name"`
	Listeners []listener         `json:"listeners,omitempty" patchMergeKey:"port,protocol"`
	Backup    *backup            `json:"backup,omitempty"`
}

type setting struct {
	Name   string  `json:"name"`
	Value  string  `json:"value,omitempty"`
	Secret *string `json:"secret,omitempty"`
}

type listener struct {
	Port     int32  `json:"port"`
	Protocol string `json:"protocol,omitempty"`
	TLS      *bool  `json:"tls,omitempty"`
}

type user struct {
	Database string   `json:"database,omitempty"`
	Roles    []string `json:"roles,omitempty"`
}

type backup struct {
	Schedule string `json:"schedule,omitempty"`
	Bucket   string `json:"bucket,omitempty"`
	Keep     *int32 `json:"keep,omitempty"`
}

// DeepCopy does what the one from controller-gen would.
func (c *clusterSpec) DeepCopy() *clusterSpec {
	out := *c
	out.Labels, out.Features = c.Labels.deepCopy(), slices.Clone(c.Features)
	out.Backup, out.Restore = c.Backup.deepCopy(), c.Restore.deepCopy()
	out.Users = make(map[string]user, len(c.Users))
	for name, u := range c.Users {
		out.Users[name] = user{u.Database, slices.Clone(u.Roles)}
	}
	out.Pools = slices.Clone(c.Pools)
	for i := range out.Pools {
		p := &out.Pools[i]
		p.Replicas, p.Storage, p.Backup = copyOf(p.Replicas), new(p.Storage.DeepCopy()), p.Backup.deepCopy()
		p.Zones, p.Labels = slices.Clone(p.Zones), p.Labels.deepCopy()
		p.Settings, p.Listeners = slices.Clone(p.Settings), slices.Clone(p.Listeners)
		for j := range p.Settings {
			p.Settings[j].Secret = copyOf(p.Settings[j].Secret)
		}
		for j := range p.Listeners {
			p.Listeners[j].TLS = copyOf(p.Listeners[j].TLS)
		}
	}
	return &out
}

func (l labels) deepCopy() labels {
	out := make(labels, len(l))
	maps.Copy(out, l)
	return out
}

func (b *backup) deepCopy() *backup {
	if b == nil {
		return nil
	}
	return &backup{b.Schedule, b.Bucket, copyOf(b.Keep)}
}

func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// cluster has three pools of 20 settings, half of which the other side has too.
func cluster(side string, n int32) *clusterSpec {
	c := &clusterSpec{
		Version:  side,
		Labels:   labels{"app": "db", "tier": side, side: "true"},
		Users:    map[string]user{"admin": {side, []string{"all"}}, side: {side, []string{"read", "write"}}},
		Backup:   &backup{Schedule: "@daily", Bucket: side, Keep: new(7 + n)},
		Features: []string{"metrics", side},
	}
	for _, name := range []string{"hot", "warm", "cold"} {
		p := pool{
			Name: name, Image: "example.com/db:" + side, Replicas: new(3 + n), Storage: new(resource.MustParse(fmt.Sprint(1+n, "Gi"))),
			Zones: []string{"a", side}, Labels: labels{"pool": name, side: "true"},
			Listeners: []listener{{Port: 5432, TLS: new(n > 0)}, {Port: 8080 + n, Protocol: "TCP"}},
			Backup:    &backup{Bucket: side, Keep: new(1 + n)},
		}
		for _, v := range env(side, 10*int(n), 20) {
			p.Settings = append(p.Settings, setting{Name: v.Name, Value: v.Value})
		}
		c.Pools = append(c.Pools, p)
	}
	return c
}
