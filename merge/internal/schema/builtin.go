package schema

import (
	"cmp"
	_ "embed" // for builtin.yaml
	"reflect"
	"regexp"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Builtin is what is known about one of Kubernetes' types. It is an entry of builtin.yaml.
type Builtin struct {
	Name string // like core.PodSpec, or "" for a type that is not Kubernetes'

	Atomic bool // An overlay replaces the struct.
	// EmptyMeansAbsent says that {} is the same as no value. For most types it is not:
	// emptyDir: {} is a volume, and an empty selector selects everything.
	EmptyMeansAbsent bool `yaml:"emptyMeansAbsent"`

	// Key identifies an entry in a list of this type. It belongs to the type and not to a field,
	// so it also serves apply configurations, which have no tags, and users' own lists.
	Key                 []string
	KeyOnlyInUsersLists bool     `yaml:"keyOnlyInUsersLists"` // Kubernetes' own lists of this type have no key.
	KeyIsOptional       bool     `yaml:"keyIsOptional"`       // An entry may leave out the key.
	KeyMayRepeat        bool     `yaml:"keyMayRepeat"`        // Entries may share the key.
	Uniques             []Unique // What else no two entries may share.

	// Fields says how a field merges, where neither a tag nor the field's type says so.
	Fields map[string]*Rule
	// Defaults holds the API server's values for absent fields. It covers the fields that are likely to be locked.
	Defaults map[string]string
	// Spellings maps a field to another field that says the same thing.
	Spellings map[string]string

	OneOfs    []OneOf `yaml:"oneOfs"`
	Conflicts []Conflict
	Moves     []Move
}

// Conflict describes values of two fields that the API server refuses together. It applies
// if a layer sets one of the two fields, and the merged object has the other from the base.
type Conflict struct {
	Between [2]string
	// The merged object must match all patterns in When, and none in Unless. They are indexed by field.
	When, Unless map[string]*regexp.Regexp
	// Remove lists the fields that the base loses. The conflict is left alone if the base's field is not among them.
	Remove []string
}

// Move says that an entry which a layer has in the field To is removed from the base's field From.
// For lists, the keys name the fields of the entries that are compared. Maps need none.
type Move struct {
	From, To string
	FromKey  string `yaml:"fromKey"`
	ToKey    string `yaml:"toKey"`
}

//go:embed builtin.yaml
var builtinYAML []byte

var builtins = sync.OnceValue(func() (table map[string]*Builtin) {
	utilruntime.Must(yaml.Unmarshal(builtinYAML, &table))
	return table
})

const applyConfigurations = "k8s.io/client-go/applyconfigurations/"

// BuiltinName returns group.Type for a built-in type, else "".
func BuiltinName(t reflect.Type) string { return builtinOf(t).Name }

// builtinOf describes t. An apply configuration is described as its API type.
func builtinOf(t reflect.Type) (b Builtin) {
	for _, prefix := range []string{"k8s.io/api/", "k8s.io/apimachinery/pkg/apis/", applyConfigurations} {
		if groupVersion, ok := strings.CutPrefix(t.PkgPath(), prefix); ok {
			group, _, _ := strings.Cut(groupVersion, "/")
			name := "." + strings.TrimSuffix(t.Name(), "ApplyConfiguration")
			b = *cmp.Or(builtins()[groupVersion+name], builtins()[group+name], &b)
			b.Name = group + name
		}
	}
	if b.Key == nil && strings.HasSuffix(b.Name, "Condition") && t.Kind() == reflect.Struct {
		if _, hasType := t.FieldByName("Type"); hasType {
			b.Key = []string{"type"}
		}
	}
	return b
}

// asEntry describes g as the entry of a list. A user's struct counts as the Kubernetes type
// with a key that it embeds.
func (g *GoType) asEntry() Builtin {
	own := builtinOf(g.Type)
	for _, f := range g.Fields {
		if embedded := builtinOf(f.Owner); own.Name == "" && embedded.Key != nil {
			return embedded
		}
	}
	return own
}
