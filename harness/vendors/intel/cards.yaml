# Intel's cards by the target that torch compiles for, and how people write their names. card_names.py explains the keys.
# Each fact has a `source`, and a `doubt` unless it is first hand. A fact with a doubt never rules a cell out.
architecture_label: the target
architecture_word: ['(pvc|atsm|dg2|bmg|mtl|arl|lnl|ptl|nvls|xelp|gen9)', '\1']
brands: [intel]
series: [arc, arc pro, data center]
hint: intel(?!.*(gaudi|xeon))|arc(?![c-z])|iris|uhd|battlemage|alchemist|(meteor|arrow|lunar|panther|nova) lake|(pvc|dg2|bmg)\b
respell:
  - ['\b(arc)(?=pro|[ab]\d)', '\1 ']
  - ['\b(pro)(?=[ab]\d0\b)', '\1 ']
  - ['\b(max|flex)(?=1\d\d0?\b)', '\1 ']
  - ['\b(a40) ?/ ?(a50)\b', '\1']
  - ['\b(a310) lp\b', '\1']
reported_as: {Arc Pro A40/A50: Arc Pro A40}

integrated: [mtl, arl, lnl, ptl, nvls, xelp, gen9]
also_called:
  - source: the code names in PyTorch's notes/get_start_xpu; the numbers of the GPUs in processors are recalled
    names:
      Arc Lunar Lake: '(intel(\(r\))? )?(lunar lake|(arc(\(tm\))? )?(graphics )?1[34]0v( gpu)?( \(\d+gb\))?|core(\(tm\))? ultra [579] 2[2-8][68]v)'
      Arc Arrow Lake: '(intel(\(r\))? )?(arrow lake( h)?|(arc(\(tm\))? )?(graphics )?1[34]0t( gpu)?( \(\d+gb\))?)'
      Arc Meteor Lake: '(intel )?meteor lake( h)?'
      pvc: '(intel )?ponte vecchio'
      dg2: '(intel )?(arc )?alchemist'
      bmg: '(intel )?(arc )?battlemage'

groups:
  - source: intel/compute-runtime shared/source/dll/devices/devices_base.inl
    cards:
      bmg: [Arc B580, Arc B570, Arc Pro B50, Arc Pro B60, Arc Pro B65, Arc Pro B70]
      dg2: [Arc A770, Arc A750, Arc A580, Arc A380, Arc A310, Arc A770M, Arc A730M, Arc A570M, Arc A550M, Arc A530M,
            Arc A370M, Arc A350M, Arc Pro A30M, Arc Pro A40, Arc Pro A50, Arc Pro A60, Arc Pro A60M]
      atsm: [Data Center Flex 170, Data Center Flex 140]
      pvc: [Data Center Max 1550, Data Center Max 1450, Data Center Max 1350, Data Center Max 1100]
      mtl: [Arc Meteor Lake]
      arl: [Arc Arrow Lake]
      lnl: [Arc Lunar Lake]
      ptl: [Arc B390, Arc B370, Panther Lake]
      nvls: [Nova Lake S]
      xelp: [Iris Xe, UHD 710, UHD 730, UHD 750, UHD 770]
  - source: intel/compute-runtime README.md, on legacy platforms; the names are recalled
    cards:
      gen9: [UHD 620, UHD 630, HD 520, HD 530, HD 620, HD 630]
