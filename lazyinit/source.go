package lazyinit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// Source says where credentials come from. Get one from [FromDir], [FromFunc],
// [Join] or package [github.com/safereconcile/safereconcile/lazyinit/secretsource].
// A Source is only a description, and never changes. A guard reads it until the
// guard is closed, and sends no request for it before the value is first needed.
type Source feed.Spec

// noSource is the source of a value that needs no credentials. It has no parts, and
// differs from the zero Source only in that its slice is not nil.
var noSource = sourceOf([]feed.Part{}...)

// Join makes one source of several, for a client that is built from more than
// one Secret, ConfigMap or value. The builder finds the key "password" of the
// part "auth" as "auth/password".
//
// Nothing is built until every part has been read, and a change in any part
// causes one rebuild. An error names the part that is missing or cannot be read.
func Join(parts map[string]Source) Source {
	if len(parts) == 0 {
		return misusedSource("Join: parts is empty")
	}
	var joined []feed.Part
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		if name == "" || strings.Contains(name, "/") {
			return misusedSource(fmt.Sprintf("Join: the name %q is empty or has a slash", name))
		}
		for _, p := range parts[name].parts() {
			p.Path = keyPath(name, p.Path)
			p.Public = slices.Clone(p.Public)
			for i, key := range p.Public {
				p.Public[i] = keyPath(name, key)
			}
			joined = append(joined, p)
		}
	}
	return sourceOf(joined...)
}

// FromValue returns a part for [Join] that holds a plain value, such as an
// endpoint from an object's spec. Its key is the part's name, and it is not
// secret.
func FromValue(value string) Source {
	return sourceOf(feed.Part{Start: feed.Fixed(map[string]string{"": value}), Passive: true, Public: []string{""}})
}

// Optional returns a source like s that may be missing. If it is missing, or if the
// name of its Secret or ConfigMap is empty, it has no keys. Test for a key with
// [Credentials.Has]. A source that cannot be read is still an error, since it
// may exist.
func (s Source) Optional() Source {
	parts := slices.Clone(s.parts())
	for i := range parts {
		p := &parts[i]
		p.Optional = true
		if errors.Is(p.Misuse, feed.ErrUnnamed) {
			p.Start, p.Passive, p.ID, p.Misuse = feed.Fixed(map[string]string{}), true, nil, nil
		}
	}
	return sourceOf(parts...)
}

// NotSecret returns a source like s, in which the values of the given keys stay
// readable in errors. Use it for an address or a user name. The name of a part of a
// [Join], or of a subdirectory, stands for all keys in it. Text that also occurs in
// a secret value is still hidden.
func (s Source) NotSecret(keys ...string) Source {
	if slices.Contains(keys, "") {
		return misusedSource("NotSecret: a key is empty")
	}
	parts := slices.Clone(s.parts())
	for i := range parts {
		parts[i].Public = slices.Concat(parts[i].Public, keys)
	}
	return sourceOf(parts...)
}

func (s Source) parts() []feed.Part { return feed.Spec(s).Parts() }

func sourceOf(parts ...feed.Part) Source { return Source(feed.Of(parts...)) }

func misusedSource(problem string) Source { return Source(feed.Misused(problem)) }

// keyPath avoids path.Join, which would rewrite a key with dots or slashes.
func keyPath(dir, key string) string {
	if dir == "" || key == "" {
		return dir + key
	}
	return dir + "/" + key
}
