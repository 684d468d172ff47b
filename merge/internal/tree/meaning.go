package tree

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// notAString starts the Meaning of anything but a string. It is not valid UTF-8, so no string starts with it.
const notAString = "\xff"

// Meaning returns a text that is equal for the spellings of one value at s, such as
// 1Gi and 1073741824, or 1 and 1.0. The Meaning of a plain string is that string.
func Meaning(s *schema.Schema, n *Node) string {
	if s.Decodes && (!n.Value.IsValid() || n.Indirect().Kind() != reflect.Struct) {
		if decoded, err := Decode(s.Go, n); err == nil {
			n = decoded
		}
	}
	switch v := n.Indirect(); {
	case n.IsString():
		return v.String()
	case v.CanInt():
		return notAString + strconv.FormatInt(v.Int(), 10)
	case v.IsValid() && v.Type() == quantityType:
		q := v.Interface().(resource.Quantity)
		return resource.NewDecimalQuantity(*q.AsDec(), resource.DecimalExponent).String()
	}
	// Decoding and encoding again sorts the keys, and spells each number one way.
	var data any
	text, err := n.JSON()
	if err != nil || utiljson.Unmarshal(text, &data) != nil {
		return notAString + fmt.Sprint(string(text), n.Indirect())
	}
	if plain, ok := data.(string); ok {
		return plain
	}
	text, _ = json.Marshal(data) // What was just decoded can be encoded.
	return notAString + string(text)
}

// KeyOf returns the Meaning of one part of the key of an entry in the list s, and
// whether the entry gives that part.
func KeyOf(s *schema.Schema, key *schema.Key, entry *Node) (meaning string, given bool) {
	n, place := entry.Get(key.Path...), s.Elem
	if n == nil || n.Kind == Null {
		return key.Default, false
	}
	for _, name := range key.Path {
		place = place.Child(name)
	}
	meaning = Meaning(place, n)
	if meaning == "" || !key.Nullable && (meaning == notAString+"0" || meaning == notAString+"false") {
		return key.Default, meaning != "" || key.Path == nil
	}
	return meaning, true
}

// Identity returns a text that is equal for those entries of the list s that have the same key.
func Identity(s *schema.Schema, entry *Node) string {
	parts := make([]string, 0, 4)
	for i := range s.Keys {
		part, _ := KeyOf(s, &s.Keys[i], entry)
		parts = append(parts, part)
	}
	return JoinKey(parts)
}

// JoinKey joins the parts of a key. The separator is not valid UTF-8, so no part holds it.
func JoinKey(parts []string) string { return strings.Join(parts, "\xfe") }
