package lazyinit

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
	"github.com/safereconcile/safereconcile/lazyinit/internal/secret"
)

// snapshot holds the keys of all parts of a source at one moment. It does not
// change once a guard has stored it.
type snapshot struct {
	values  map[string]string
	secrets []string // the values that errors must not show

	// The index is made at the first failure, since most credentials never see one.
	indexOnce sync.Once
	index     *secret.Index
}

// snapshotOf returns a snapshot with a copy of data, all of which is secret.
func snapshotOf(data map[string][]byte) *snapshot {
	s := &snapshot{values: map[string]string{}}
	s.add(feed.Part{}, feed.Found(data).Data)
	return s
}

func (s *snapshot) add(p feed.Part, data map[string]string) {
	for key, value := range data {
		key = keyPath(p.Path, key)
		s.values[key] = value
		if !slices.ContainsFunc(p.Public, func(dir string) bool { return dir == "" || strings.HasPrefix(key+"/", dir+"/") }) {
			s.secrets = append(s.secrets, value)
		}
	}
}

// equal accepts nil, which stands for missing credentials.
func (s *snapshot) equal(other *snapshot) bool {
	return s == other || s != nil && other != nil && maps.Equal(s.values, other.values)
}

func (s *snapshot) secretIndex() *secret.Index {
	s.indexOnce.Do(func() {
		for _, value := range s.secrets {
			s.secrets = append(s.secrets, decodeText(value))
		}
		s.index = secret.NewIndex(s.secrets)
	})
	return s.index
}
