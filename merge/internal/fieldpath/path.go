// Package fieldpath parses and prints the paths that merge uses in options, errors and
// reports. It also defines the error that carries such a path.
package fieldpath

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/safereconcile/safereconcile/internal/text"
)

// Kind says what a Step selects.
type Kind uint8

// The kinds from AllEntries on select entries of a list.
const (
	OneField   Kind = iota // .name or ["name"]
	AllFields              // .*
	AllEntries             // []
	OneIndex               // [0]
	Matching               // [name=value]
)

// Step is one part of a Path.
type Step struct {
	Kind  Kind
	Name  string // the field, or the field to match
	Value string // the value to match, or the index
}

// Field selects a struct's field or a map's entry.
func Field(name string) Step { return Step{Name: name} }

// Index selects a list's entry by its position.
func Index(i int) Step { return Step{Kind: OneIndex, Value: strconv.Itoa(i)} }

// Match selects the entries of a list whose field has the value.
func Match(field, value string) Step { return Step{Matching, field, value} }

// InList reports whether the step selects entries of a list.
func (s Step) InList() bool { return s.Kind >= AllEntries }

const (
	maxNameBytes = 320 // This is enough for the longest key of a label.
	maxPlainName = 80  // A longer name is printed in quotes.
)

var (
	plainName  = regexp.MustCompile(`^[\pL\d_$/-]+$`)
	plainValue = regexp.MustCompile(`^[\pL\d_$/.:-]*$`)
)

func quote(s string) string { return `"` + text.Escaped(s, maxNameBytes) + `"` }

func (s Step) String() string {
	switch {
	case s.Kind == AllFields:
		return ".*"
	case s.Kind == OneField && len(s.Name) <= maxPlainName && plainName.MatchString(s.Name):
		return "." + s.Name
	case s.Kind == OneField:
		return "[" + quote(s.Name) + "]"
	case s.Kind != Matching:
		return "[" + s.Value + "]"
	case len(s.Value) <= maxNameBytes && plainValue.MatchString(s.Value):
		return "[" + s.Name + "=" + s.Value + "]"
	}
	return "[" + s.Name + "=" + quote(s.Value) + "]"
}

// Path leads from the top of a value to a place in it.
type Path []Step

// maxSteps is how many steps of a path are printed.
const maxSteps = 32

// String returns the path in the form spec.containers[name=app].image. A very long path is cut short.
func (p Path) String() string {
	const maxBytes = 600
	var b strings.Builder
	for i, step := range p {
		if i == maxSteps {
			b.WriteString("...")
			break
		}
		b.WriteString(step.String())
	}
	return text.Flat(strings.TrimPrefix(b.String(), "."), maxBytes)
}

const quoted = `"(?:\\.|[^"\\])*"`

// stepPattern refuses [name= app], [name=LD_*] and [port=80,protocol=TCP], which would match no entry.
var stepPattern = regexp.MustCompile(`^(?:\.((?:\\\.|[^.\[\]])+)|\[(` + quoted + `)]|\[(\d*)]|` +
	`\[([^=\]\s"]+)=(` + quoted + `|(?:[^\]="'*\s](?:[^\]="'*]*[^\]="'*\s])?)?)])`)

// Parse reads what String prints. It also accepts \. for a dot within a name.
func Parse(written string) (Path, error) {
	malformed := Errorf(`the path %q is malformed; write it like spec.containers[name=app].image, spec.containers[].env or metadata.labels["example.com/name"]`, written)
	var path Path
	rest := written
	if rest != "" && rest[0] != '[' {
		rest = "." + rest
	}
	for rest != "" {
		parts := stepPattern.FindStringSubmatch(rest)
		if parts == nil {
			return nil, malformed
		}
		name, index, field, value := parts[1], parts[3], parts[4], parts[2]+parts[5]
		if strings.HasPrefix(value, `"`) {
			var err error
			if value, err = strconv.Unquote(value); err != nil {
				return nil, malformed
			}
		}
		step := Step{Kind: AllEntries}
		switch {
		case name == "*":
			step.Kind = AllFields
		case name != "":
			step = Field(strings.ReplaceAll(name, `\.`, "."))
		case parts[2] != "":
			step = Field(value)
		case index != "":
			step = Step{Kind: OneIndex, Value: index}
		case field != "":
			step = Match(field, value)
		}
		path, rest = append(path, step), rest[len(parts[0]):]
	}
	return path, nil
}
