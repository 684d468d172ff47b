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
// It is only a description, and never changes: a guard that is given it starts
// to read, and stops when it is closed.
type Source feed.Spec

// noSource is what a guard without credentials builds from.
var noSource = Source(feed.Of(feed.Part{Open: noKeys.Open}))

var noKeys = feed.Fixed(feed.Found(nil))

// Join makes one source of several, for a client that is built from more than
// one Secret, ConfigMap or value. The builder finds the key "password" of the
// part "auth" as "auth/password".
//
// Nothing is built until every part has been read, and a change in any part
// rebuilds once. An error names the part that is missing or cannot be read.
func Join(parts map[string]Source) Source {
	if len(parts) == 0 {
		return Source(feed.Misused("Join: parts is empty"))
	}
	var joined []feed.Part
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		if name == "" || strings.Contains(name, "/") {
			return Source(feed.Misused(fmt.Sprintf("Join: the name %q is empty or has a slash", name)))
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
	return Source(feed.Of(joined...))
}

// FromValue returns a part for [Join] that holds a plain value, such as an
// endpoint from an object's spec. Its key is the part's name, and it is not
// secret.
func FromValue(value string) Source {
	return Source(feed.Of(feed.Part{Open: feed.Fixed{Data: map[string]string{"": value}}.Open, Public: []string{""}}))
}

// Optional returns a source that has no keys where s would be missing, or where
// the name of its Secret or ConfigMap is empty. Test for a key with
// [Credentials.Has]. A source that cannot be read is still an error, since it
// may exist.
func (s Source) Optional() Source {
	parts := s.parts()
	for i := range parts {
		p := &parts[i]
		p.Optional = true
		if errors.Is(p.Misuse, feed.ErrUnnamed) {
			p.Open, p.Misuse = noKeys.Open, nil
		}
	}
	return Source(feed.Of(parts...))
}

// NotSecret returns a source whose given keys, such as an address or a user
// name, stay readable in errors. The name of a part of a [Join], or of a
// subdirectory, stands for all keys in it. Text that a secret value holds too is
// hidden all the same.
func (s Source) NotSecret(keys ...string) Source {
	if slices.Contains(keys, "") {
		return Source(feed.Misused("NotSecret: a key is empty"))
	}
	parts := s.parts()
	for i := range parts {
		parts[i].Public = slices.Concat(parts[i].Public, keys)
	}
	return Source(feed.Of(parts...))
}

// parts returns a copy, with at least one part.
func (s Source) parts() []feed.Part {
	if parts := feed.Spec(s).Parts(); len(parts) > 0 {
		return parts
	}
	return feed.Misused("the Source is zero; get one from FromDir, FromFunc or package secretsource").Parts()
}

// keyPath is not path.Join, which would rewrite a key with dots or slashes.
func keyPath(dir, key string) string {
	if dir == "" || key == "" {
		return dir + key
	}
	return dir + "/" + key
}
