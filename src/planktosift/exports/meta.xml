<?xml version="1.0" encoding="UTF-8"?>
<archive xmlns="http://rs.tdwg.org/dwc/text/" metadata="eml.xml">
  {% for table in tables %}
  {% set element = "core" if loop.first else "extension" %}
  <{{ element }} rowType="{{ table.row_type }}" encoding="UTF-8" fieldsTerminatedBy="\t" linesTerminatedBy="\n" fieldsEnclosedBy="" ignoreHeaderLines="1">
    <files><location>{{ table.filename }}</location></files>
    <{{ "id" if loop.first else "coreid" }} index="0"/>
    {% for column in table.columns %}
    <field index="{{ loop.index0 }}" term="{{ get_term_url(column) }}"/>
    {% endfor %}
  </{{ element }}>
  {% endfor %}
</archive>
