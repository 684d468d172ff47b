package patch

import (
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

const (
	aString  = "a string"
	aNumber  = "a number"
	aBoolean = "true or false"
)

func wrongType(doc *document.Node, want string) error {
	remedy := "correct the value or its indentation"
	switch scalar := doc.Kind == document.Bool || doc.Kind == document.Number; {
	case (want == aNumber || want == aBoolean) && doc.Kind == document.String:
		remedy = "write it without quotes or other text"
	case want == aString && scalar:
		remedy = "put the value in quotes"
	case want == "a list" && doc.Kind == document.Map:
		remedy = `start each entry with "- "`
	}
	return doc.Errorf("got %s, want %s; %s", doc.Kind, want, remedy)
}

func decodeScalar(dst reflect.Value, doc *document.Node) error {
	switch kind := dst.Kind(); {
	case kind == reflect.String:
		if doc.Kind != document.String && (doc.Kind != document.Number || dst.Type() != reflect.TypeFor[json.Number]()) {
			return wrongType(doc, aString)
		}
		dst.SetString(doc.Text)
	case kind == reflect.Bool:
		if doc.Kind != document.Bool {
			return wrongType(doc, aBoolean)
		}
		dst.SetBool(doc.Text == "true")
	case !dst.CanInt() && !dst.CanUint() && !dst.CanFloat():
		return doc.Errorf("a document cannot set a %s; set it in the base", dst.Type())
	case doc.Kind != document.Number:
		return wrongType(doc, aNumber)
	case !decodeNumber(dst, doc):
		return doc.Errorf("the number does not fit the field's %s; write a smaller or a whole number", kind)
	}
	return nil
}

func decodeNumber(dst reflect.Value, doc *document.Node) (fits bool) {
	bits := dst.Type().Bits()
	if dst.CanFloat() {
		f, err := strconv.ParseFloat(doc.Text, bits)
		dst.SetFloat(f)
		return err == nil
	}
	digits, whole := doc.Integer()
	if dst.CanUint() {
		u, err := strconv.ParseUint(digits, 10, bits)
		dst.SetUint(u)
		return whole && err == nil
	}
	i, err := strconv.ParseInt(digits, 10, bits)
	dst.SetInt(i)
	return whole && err == nil
}

// decodeQuoted reads a field tagged json:",string".
func decodeQuoted(n *plan.Node, dst reflect.Value, doc *document.Node) error {
	value := reflect.New(n.Type)
	var err error
	if panicked := fault.Contain(n.Type, "unmarshal", func() { err = json.Unmarshal([]byte(doc.Text), value.Interface()) }); panicked != nil {
		return panicked
	}
	if err != nil {
		return doc.Errorf("the string does not hold a %s; correct it", n.Target().Type)
	}
	dst.Set(value.Elem())
	return nil
}

// decodeUntyped gives the types that Unstructured uses, and a json.Number for an
// integer that int64 cannot hold.
func decodeUntyped(dst reflect.Value, doc *document.Node) error {
	if doc.Respelled && dst.Elem().Kind() == reflect.String && dst.Elem().Type() != reflect.TypeFor[json.Number]() {
		return wrongType(doc, aString)
	}
	var value any = doc.Text
	switch {
	case doc.Kind == document.Null:
		dst.SetZero()
		return nil
	case doc.Kind == document.Bool:
		value = doc.Text == "true"
	case doc.Kind == document.Number && strings.ContainsAny(doc.Text, ".eE"):
		f, err := strconv.ParseFloat(doc.Text, 64)
		if err != nil {
			return doc.Errorf("the number does not fit a float64; write a smaller one, or quote it")
		}
		value = f
	case doc.Kind == document.Number:
		value = json.Number(doc.Text)
		if i, err := strconv.ParseInt(doc.Text, 10, 64); err == nil {
			value = i
		}
	}
	dst.Set(reflect.ValueOf(value))
	return nil
}

var quantityType = reflect.TypeFor[resource.Quantity]()

// forms stand in for the types' own errors, which quote the value.
var forms = map[reflect.Type]string{
	reflect.TypeFor[[]byte]():             "base64 text",
	reflect.TypeFor[intstr.IntOrString](): `a whole number or a string, like 8080, "http" or "25%"`,
	reflect.TypeFor[metav1.Duration]():    "a duration like 90s or 1h30m",
	reflect.TypeFor[metav1.MicroTime]():   "a time like 2006-01-02T15:04:05.000000Z",
	reflect.TypeFor[metav1.Time]():        "a time like 2006-01-02T15:04:05Z",
}

// decodeWhole hands doc to the type's own decoding.
func (p *patcher) decodeWhole(n *plan.Node, dst reflect.Value, doc *document.Node) error {
	if p.spent += wholeCost; n.Type == quantityType {
		if strings.ContainsAny(doc.Text, "eE") {
			p.spent += 8 * wholeCost // it may have a thousand digits
		}
		return decodeQuantity(dst.Addr().Interface().(*resource.Quantity), doc)
	}
	if n.Type.Kind() == reflect.Struct && !n.Decodes {
		return doc.Errorf("a document cannot set the whole value %s; give the type an UnmarshalJSON method, or use WithEntered", n.Type)
	}
	if directive := doc.Get(patchKey); directive != nil {
		if err := checkAction(doc, directive); err != nil {
			return fault.InField(err, patchKey)
		}
		items := slices.DeleteFunc(slices.Clone(doc.Items), func(item document.Node) bool { return item.Key == patchKey })
		doc = &document.Node{Kind: document.Map, Line: doc.Line, Items: items}
	}
	value, text := reflect.New(n.Type), doc.JSON()
	err := p.charge(doc, wholePerByte*len(text))
	if err != nil {
		return err
	}
	if panicked := fault.Contain(n.Type, "unmarshal", func() { err = json.Unmarshal(text, value.Interface()) }); panicked != nil {
		return panicked
	}
	if err == nil {
		dst.Set(value.Elem())
		return nil
	}
	if form, ok := forms[n.Type]; ok {
		return doc.Errorf("the value is not valid; write %s", form)
	}
	return doc.Errorf("the value is not a valid %s; write it in that type's JSON form", n.Type)
}

func decodeQuantity(dst *resource.Quantity, doc *document.Node) (err error) {
	// ParseQuantity computes with all the digits that an exponent calls for, so a
	// dozen bytes could keep it busy for minutes.
	const maxLength, maxExponentLength = 100, 3
	text, exponent := strings.TrimSpace(doc.Text), ""
	if at := strings.LastIndexAny(text, "eE"); at >= 0 {
		exponent = strings.TrimLeft(text[at+1:], "+-0")
	}
	isText := doc.Kind == document.String || doc.Kind == document.Number
	if isText && len(text) <= maxLength && len(exponent) <= maxExponentLength && strings.ContainsAny(text, "0123456789") {
		if *dst, err = resource.ParseQuantity(text); err == nil {
			return nil
		}
	}
	return doc.Errorf("the value is not a quantity; write a number with an optional suffix, like 500m, 0.5 or 2Gi")
}
