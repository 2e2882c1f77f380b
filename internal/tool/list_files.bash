# Needs $top, $depth and $pattern. Upper levels come first, so that a limit cuts only the deepest.
LC_ALL=C
[[ -d $top ]] || { printf '%s is not a folder\n' "$top" >&2; exit 1; }
: <"$top" || exit
shopt -s dotglob nullglob
[[ $top == . ]] && next=('') || next=("${top%/}/")
found=() limit=2000
for ((level = 0; level < depth && ${#next[@]} > 0; level++)); do
  folders=("${next[@]}") next=()
  for folder in "${folders[@]}"; do
    for entry in "$folder"*; do
      name=${entry:${#folder}} mark=
      if [[ -d $entry ]]; then
        mark=/
        [[ -L $entry || $name == .git || $name == node_modules || -e $entry/pyvenv.cfg ]] || next+=("$entry/")
      fi
      [[ $name == $pattern ]] || continue
      if ((${#found[@]} == limit)); then
        echo "only $limit entries are listed; name a subfolder or a pattern" >&2
        break 3
      fi
      [[ $entry != *[[:cntrl:]]* ]] || printf -v entry %q "$entry"
      found+=("$entry$mark")
    done
  done
done
((${#found[@]} == 0)) || printf '%s\n' "${found[@]}" | LC_ALL=C sort
