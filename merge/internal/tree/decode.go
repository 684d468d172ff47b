package tree

import (
	"cmp"
	"encoding/json"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// The JSON types, as errors name them.
const (
	AString  = "a string"
	aNumber  = "a number"
	aBoolean = "true or false"
	AList    = "a list"
	AMap     = "a map of fields"
)

func (n *Node) jsonType() string {
	switch {
	case n.Kind != Leaf:
		return [...]string{Null: "null", Object: AMap, List: AList}[n.Kind]
	case n.IsString():
		return AString
	case n.Indirect().Kind() == reflect.Bool:
		return aBoolean
	}
	return aNumber
}

// Expect records an error unless n is of the JSON type. It reports whether the walk is still without an error.
func (w *Walk) Expect(n *Node, want string) bool { return w.Check(n, n.expect(want)) }

func (n *Node) expect(want string) error {
	got, remedy := n.jsonType(), "correct the value or its indentation"
	switch {
	case got == want:
		return nil
	case got == AString && (want == aNumber || want == aBoolean):
		remedy = "write it without quotes or other text"
	case want == AString && n.Kind == Leaf:
		remedy = "put the value in quotes"
	case want == AList && got == AMap:
		remedy = `start each entry with "- "`
	}
	return fieldpath.Errorf("got %s, want %s; %s", got, want, remedy)
}

var quantityType = reflect.TypeFor[resource.Quantity]()

// forms describes the valid values of common types. Their own errors cannot be used, since they quote the value.
var forms = map[reflect.Type]string{
	reflect.TypeFor[[]byte]():             "base64 text",
	reflect.TypeFor[intstr.IntOrString](): `a whole number or a string, like 8080, "http" or "25%"`,
	reflect.TypeFor[metav1.Duration]():    "a duration like 90s or 1h30m",
	reflect.TypeFor[metav1.MicroTime]():   "a time like 2006-01-02T15:04:05.000000Z",
	reflect.TypeFor[metav1.Time]():        "a time like 2006-01-02T15:04:05Z",
}

// Decode returns n as a leaf of type g. Its errors quote no value.
func Decode(g *schema.GoType, n *Node) (leaf *Node, err error) {
	out := reflect.New(g.Type).Elem()
	switch kind := g.Kind(); {
	case g.Type == quantityType:
		err = decodeQuantity(out, n)
	case g.Decodes, kind == reflect.Slice, kind == reflect.Map, g.Type == numberType:
		err = unmarshal(out, n)
	case kind == reflect.String:
		out.SetString(n.Text())
		err = n.expect(AString)
	case kind == reflect.Bool:
		out.SetBool(n.Text() == "true")
		err = n.expect(aBoolean)
	case schema.IsScalar(kind):
		err = cmp.Or(n.expect(aNumber), decodeNumber(out, n))
	default:
		err = fieldpath.Errorf("a document cannot set a %s; set it in the base, or give a struct an UnmarshalJSON method or WithEntered", g)
	}
	return &Node{Kind: Leaf, Value: out, owned: true}, err
}

func decodeNumber(dst reflect.Value, n *Node) error {
	const exactBelow = 1 << 53
	text := n.Text()
	// An integer may be written as 1e3 or 1000.0.
	if f, err := strconv.ParseFloat(text, 64); err == nil && !dst.CanFloat() && math.Abs(f) < exactBelow {
		text = strconv.FormatFloat(f, 'f', -1, 64)
	}
	if json.Unmarshal([]byte(text), dst.Addr().Interface()) != nil {
		return fieldpath.Errorf("the number does not fit the field's %s; write a smaller or a whole number, or quote it if it is text", dst.Kind())
	}
	return nil
}

func unmarshal(dst reflect.Value, n *Node) (err error) {
	defer fieldpath.Recover(&err, dst.Type(), "unmarshal")
	text, err := n.JSON()
	if err != nil || json.Unmarshal(text, dst.Addr().Interface()) == nil {
		return err
	}
	if form, ok := forms[dst.Type()]; ok {
		return fieldpath.Errorf("the value is not valid; write %s", form)
	}
	return fieldpath.Errorf("the value is not a valid %s; write it in that type's JSON form", dst.Type())
}

// ordinaryQuantity bounds the digits and the exponent. ParseQuantity computes with
// all the digits that an exponent calls for, so a dozen bytes could take it minutes.
var ordinaryQuantity = regexp.MustCompile(`^[-+]?\.?\d[\d.]{0,99}(?:[a-zA-Z]{0,2}|[eE][-+]?0*\d\d?)$`)

func decodeQuantity(dst reflect.Value, n *Node) error {
	if text := strings.TrimSpace(n.Text()); ordinaryQuantity.MatchString(text) {
		if q, err := resource.ParseQuantity(text); err == nil {
			dst.Set(reflect.ValueOf(q))
			return nil
		}
	}
	return fieldpath.Errorf("the value is not a quantity; write a number with an optional suffix, like 500m, 0.5 or 2Gi")
}

// DecodeKey returns the name of entry as a key of the map type t, as encoding/json reads it.
func (w *Walk) DecodeKey(t reflect.Type, entry *Node) reflect.Value {
	alone := reflect.New(t).Elem()
	if unmarshal(alone, &Node{Kind: Object, Items: []*Node{{Name: entry.Name}}}) != nil || alone.Len() != 1 {
		w.Failf(entry, "the key is not a valid %s; correct it", t.Key())
		return reflect.Zero(t.Key())
	}
	return alone.MapKeys()[0]
}
