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

var errZeroSource = errors.New("the Source is zero; get one from FromDir, FromFunc or package secretsource")

// Join makes one source of several, for a client that is built from more than
// one Secret, ConfigMap or value. The builder finds the key "password" of the
// part "auth" as "auth/password".
//
// Nothing is built until every part has been read, and a change in any part
// rebuilds once. An error names the part that is missing or cannot be read.
func Join(parts map[string]Source) Source {
	if len(parts) == 0 {
		return Source(feed.Misused(errors.New("Join: parts is empty")))
	}
	var joined []feed.Part
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		if name == "" || strings.Contains(name, "/") {
			return Source(feed.Misused(fmt.Errorf("Join: the name %q is empty or has a slash", name)))
		}
		for _, p := range parts[name].parts() {
			p.Path = keyPath(name, p.Path)
			joined = append(joined, p)
		}
	}
	return Source(feed.Of(joined...))
}

// FromValue returns a part for [Join] that holds a plain value, such as an
// endpoint from an object's spec. Its key is the part's name, and it is not
// secret.
func FromValue(value string) Source {
	return Source(feed.Of(feed.Part{Open: constant(map[string][]byte{"": []byte(value)}), Public: []string{""}}))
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
			p.Open, p.Misuse = constant(nil), nil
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
		return Source(feed.Misused(errors.New("NotSecret: a key is empty")))
	}
	parts := s.parts()
	for i := range parts {
		p := &parts[i]
		p.Public = slices.Clone(p.Public)
		for _, key := range keys {
			if _, whole := below(key, p.Path); whole {
				p.Public = append(p.Public, "")
			} else if own, ok := below(p.Path, key); ok {
				p.Public = append(p.Public, own)
			}
		}
	}
	return Source(feed.Of(parts...))
}

// parts returns a copy, with at least one part.
func (s Source) parts() []feed.Part {
	if parts := feed.Spec(s).Parts(); len(parts) > 0 {
		return parts
	}
	return []feed.Part{{Misuse: errZeroSource}}
}

func constant(data map[string][]byte) func(feed.Subscriber) (feed.Subscription, error) {
	return func(to feed.Subscriber) (feed.Subscription, error) {
		to.Publish(feed.Reading{Data: data})
		return feed.Subscription{Demand: func() bool { return true }}, nil
	}
}

// keyPath is not path.Join, which would rewrite a key with dots or slashes.
func keyPath(dir, key string) string {
	if dir == "" || key == "" {
		return dir + key
	}
	return dir + "/" + key
}

// below undoes keyPath.
func below(dir, path string) (key string, ok bool) {
	if dir == "" || dir == path {
		return path[len(dir):], true
	}
	return strings.CutPrefix(path, dir+"/")
}
