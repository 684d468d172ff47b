package crashtest

import (
	"fmt"
	"slices"
)

// mismatch is a state that may not be the expected one.
type mismatch struct {
	want *expectation
	got  []leaf
	// onlyExtra allows got to lack things and to have other values.
	onlyExtra bool
	// excused, if set, says which paths may differ.
	excused func(path string) bool
	// heading names the two states.
	heading string
}

// orNil returns m if the states differ.
func (m *mismatch) orNil() error {
	if len(m.paths()) == 0 {
		return nil
	}
	return m
}

func (m *mismatch) paths() []string {
	return slices.DeleteFunc(differences(m.want.facts, m.want.read(m.got), m.onlyExtra), func(path string) bool {
		return m.excused != nil && m.excused(path)
	})
}

func (m *mismatch) Error() string {
	paths := m.paths()
	shown := paths[:min(len(paths), 12)]
	text := fmt.Sprintf("%s; %d of %d paths):\n", m.heading, len(shown), len(paths))
	sides := [][]fact{m.want.facts, m.want.read(m.got)}
	for _, path := range shown {
		for i, facts := range sides {
			var values []string
			for _, f := range facts {
				if f.path == path {
					values = append(values, f.value)
				}
			}
			if slices.Sort(values); values != nil {
				text += fmt.Sprintf("%c %s: %.200q\n", "-+"[i], path, values)
			}
		}
	}
	return text
}
